"""A way to post-train an arm: its settings, what it costs, and how it trains."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from data_gen.base.errors import InputError
from data_gen.base.settings import Count, LearningRate, Settings, distinct_list
from data_gen.examples import Example
from data_gen.languages import Wordings
from data_gen.passages import Passage, Reading
from data_gen.problems import ProblemSettings
from evals.arms import ARMS
from evals.language_model import Responder
from recovery.models.context import check_context
from recovery.posttraining.schedule import Meter, Rollouts, Schedule
from recovery.stages.stage import Input, Stage
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.run import TrainingRun
from recovery.training.settings import Optimiser, Precision

if TYPE_CHECKING:
    from recovery.posttraining.training import Training

Rates = Annotated[tuple[LearningRate, ...], Field(min_length=1)]
Variant = dict[str, Any]

_MOST_TRIALS = 200


class Shortlist(Settings):
    """Every trial first runs on a share of the budget, and only the best go on to the whole."""

    budget_share: float = Field(0.25, gt=0, lt=1)
    trials: int = Field(2, ge=1)


@dataclass(frozen=True)
class Supply:
    """A study's text, with the subject's tokenizer and the one that it replaced."""

    reading: Reading
    held_out: list[str]
    subject: Vocabulary
    original: Vocabulary


class Method(Optimiser):
    """A way to post-train an arm. Its fields are its recipe keys, and `fit` does the training."""

    # Raise it when the same settings come to train another model.
    version: ClassVar[int] = 1
    # A method that trains only the subject stays outside the verdict.
    arms: ClassVar[tuple[str, ...]] = ARMS
    judged: ClassVar[bool] = True

    learning_rates: Rates = (1e-5,)
    problems_per_step: Count = Field(32, ge=1)
    shots: int = Field(4, ge=0, le=64)
    stem_share: float = Field(0.2, ge=0, le=1)
    wordings: Wordings | None = None
    sweep: dict[str, tuple[Any, ...]] = Field(default_factory=dict)
    shortlist: Shortlist | None = None

    def fit(self, training: "Training") -> dict[str, Any]:
        """Train the arm, and return what `training.minimise` does."""
        raise NotImplementedError

    def cost(self, tokens: int) -> int:
        """The most that a step can cost the arm, whose examples have this many tokens."""
        return tokens

    # What follows is for shipped methods.

    # Whether several ranks can share a run.
    spreads: ClassVar[bool] = False
    # Whether it leaves a plain model. Any other is read by `load`, and only probed.
    is_plain: ClassVar[bool] = True
    # Whether posttraining.lora applies to it. Otherwise it changes and stores the full weights.
    takes_lora: ClassVar[bool] = True
    usual_wordings: ClassVar[Wordings] = "training"
    # These shape the sweep itself.
    not_swept: ClassVar[tuple[str, ...]] = ("learning_rates", "sweep", "shortlist")

    @property
    def has_teacher(self) -> bool:
        """Whether it holds a second model in memory."""
        return False

    @property
    def text_settings(self) -> dict[str, Any]:
        """Those that decide which text it reads. Without any, it reads none."""
        return {}

    def text_due(self, steps: int, problem_tokens: int) -> float:
        """The tokens of text that go with so many steps, whose problems have so many tokens."""
        return 0

    def passages(self, text: Supply) -> Iterator[Passage]:
        return text.reading.passages(text.held_out)

    def notes(self, text: Supply) -> dict[str, Any]:
        """What `fit` needs to know of the text, beyond its passages."""
        return {}

    def wordings_beside(self, shared: Wordings | None) -> Wordings:
        """Those that it trains on, where posttraining.wordings is `shared`."""
        return self.wordings or shared or self.usual_wordings

    def budget(self, allowed: int) -> int:
        return allowed

    def named(self, name: str, problems: ProblemSettings) -> dict[str, "Method"]:
        """The methods that this section of a recipe stands for."""
        return {name: self}

    @property
    def rollouts(self) -> Rollouts | None:
        return None

    def meter(self, vocabulary: Vocabulary) -> Meter:
        return Meter(vocabulary, self.cost)

    def reworded(self, example: Example) -> Example:
        return example

    def check_ranks(self, count: int) -> None:
        """Refuse a number of ranks that cannot share a step."""

    def load(self, folder: Path) -> Responder:
        raise NotImplementedError

    def signal_stages(
        self,
        name: str,
        arms: Mapping[str, Input],
        examples: Mapping[str, Any],
        precision: Precision,
    ) -> list[Stage]:
        """Stages to run before any training. The last one's signal.json says what to leave out."""
        return []

    @property
    def variants(self) -> list[Variant]:
        """Each combination of the swept settings, the rate aside. Without any, one empty one."""
        keys = sorted(self.sweep)
        combinations = product(*(self.sweep[key] for key in keys))
        return [dict(zip(keys, values, strict=True)) for values in combinations]

    def varied(self, changes: Mapping[str, Any]) -> Self:
        """With these settings, and no sweep."""
        return self.model_validate(dict(self) | {"sweep": {}, "shortlist": None} | dict(changes))

    _rates = field_validator("learning_rates", mode="wrap")(distinct_list)

    @field_validator("sweep", mode="before")
    @classmethod
    def _one_is_a_list(cls, sweep: Any) -> Any:
        if not isinstance(sweep, dict):
            return {} if sweep is None else sweep
        given = {key: one for key, one in sweep.items() if one is not None}
        return {key: one if isinstance(one, list | tuple) else [one] for key, one in given.items()}

    @model_validator(mode="after")
    def _check_sweep(self) -> Self:
        known = [key for key in type(self).model_fields if key not in self.not_swept]
        for key, listed in self.sweep.items():
            if key not in known:
                raise ValueError(
                    f"sweep cannot cover {key}. It takes {', '.join(known)}; the rates to try are "
                    "listed in learning_rates"
                )
            # Each value is read as its own key would read it, so 2k and 2000 are one trial.
            self.sweep[key] = tuple(self._read(key, value) for value in listed)
            if not listed or len(set(self.sweep[key])) < len(listed):
                raise ValueError(f"sweep.{key} lists {'a value twice' if listed else 'no value'}")
        trials = len(self.learning_rates) * math.prod(map(len, self.sweep.values()))
        if trials > _MOST_TRIALS:
            raise ValueError(f"the sweep has {trials:,} trials, and may have {_MOST_TRIALS}")
        if self.shortlist and self.shortlist.trials >= trials:
            raise ValueError(
                f"shortlist.trials is {self.shortlist.trials}, which drops none of the {trials} "
                "trials. Lower it, list more settings to try, or set shortlist to null"
            )
        return self

    def _read(self, key: str, given: Any) -> Any:
        try:
            value = getattr(self.varied({key: given}), key)
        except ValidationError as error:
            reason = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise ValueError(f"sweep.{key} cannot be {given!r}: {reason.lower()}") from None
        # It becomes part of a stage's name, and what a path names would escape the fingerprint.
        if type(value) not in (bool, int, float, str) or not re.fullmatch(r"[\w.+-]+", str(value)):
            raise ValueError(f"sweep.{key} cannot be {given!r}: a sweep takes numbers and words")
        return value


def label(variant: Variant) -> str:
    """The end of a trial's stage names."""
    return "".join(f".{key}={value}" for key, value in variant.items())


def prepared(run: TrainingRun, schedule: Schedule, method: Method) -> "Training":
    from recovery.posttraining.training import Training

    vocabulary = Vocabulary.load(run.model)
    cost = schedule.cost(method.meter(vocabulary))
    check_context(run.model, cost.longest_row, "the longest training example")
    return Training(run, schedule, vocabulary, cost)


def posttrain(run: TrainingRun, schedule: Schedule, method: Method) -> dict[str, Any]:
    """Leaves the model in `run.out`, and returns `tokens` and whatever else the report shows."""
    facts = method.fit(training := prepared(run, schedule, method))
    # Only a shipped `fit` counts its own tokens.
    is_counted = training.totals or type(method).fit.__module__.startswith("recovery.")
    if not (is_counted and isinstance(facts, dict)):
        raise InputError(f"{type(method).__name__}.fit must return what `training.minimise` does")
    facts |= training.totals or {}
    return {"steps": len(schedule.steps), "learning_rate": run.learning_rate} | facts
