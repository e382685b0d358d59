"""A step takes a model and gives a model, at a cost in tokens."""

import inspect
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from data_gen.base.settings import Count, LearningRate, Settings, distinct_list
from data_gen.languages import Wordings
from data_gen.problems import ProblemSettings
from evals.arms import ARMS
from recovery.cures.parts import Parts, ProblemUse
from recovery.cures.schedule import Meter
from recovery.cures.sweep import Combination, Shortlist, Trial, checked_sweep, combinations
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.settings import Optimiser

if TYPE_CHECKING:
    from recovery.cures.training import Training

Rates = Annotated[tuple[LearningRate, ...], Field(min_length=1)]


class Step(Settings):
    """A subclass gives its settings as fields, says what it is made of in `parts`, and `fit`s."""

    # Raise the version when the same settings come to train another model.
    version: ClassVar[int] = 1
    # A step that trains only the subject stays outside the verdict, as does one not `judged`.
    arms: ClassVar[tuple[str, ...]] = ARMS
    judged: ClassVar[bool] = True
    # A sweep cannot cover these keys.
    not_swept: ClassVar[tuple[str, ...]] = ("learning_rates", "sweep", "shortlist")

    sweep: dict[str, tuple[Any, ...]] = Field(default_factory=dict)
    """Other settings to try on validation problems, such as `{shots: [1, 2]}`."""

    shortlist: Shortlist | None = None
    """With `shortlist: {}`, only the best trials of a short round get the whole budget."""

    @property
    def parts(self) -> Parts:
        """By default a step reads nothing, and changes the full weights once."""
        return Parts(most_tokens=0)

    def cost(self, tokens: int) -> int:
        """Return the most tokens that an update can read, whose examples have this many."""
        return tokens

    def fit(self, training: "Training") -> dict[str, Any]:
        """Train the arm, and return what `minimise`, `supervise` or `change` does."""
        raise NotImplementedError

    def varied(self, changes: Combination) -> Self:
        """Return this step with the changed settings, and without a sweep."""
        return self.model_validate(dict(self) | {"sweep": {}, "shortlist": None} | changes)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "parts" in inspect.get_annotations(cls):
            raise TypeError(f"{cls.__name__} cannot have a setting named `parts`. Rename it.")

    @field_validator("sweep", mode="before")
    @classmethod
    def _one_value_is_a_list(cls, sweep: Any) -> Any:
        if not isinstance(sweep, dict):
            return {} if sweep is None else sweep
        given = {key: one for key, one in sweep.items() if one is not None}
        return {key: one if isinstance(one, list | tuple) else [one] for key, one in given.items()}

    @model_validator(mode="after")
    def _check_sweep(self) -> Self:
        def read(key: str, given: Any) -> Any:
            try:
                return getattr(self.varied({key: given}), key)
            except ValidationError as error:
                reason = error.errors()[0]["msg"].removeprefix("Value error, ")
                raise ValueError(f"sweep.{key} cannot be {given!r}: {reason.lower()}") from None

        keys = [key for key in type(self).model_fields if key not in self.not_swept]
        rates = len(self.parts.learning_rates) or 1
        self.sweep.update(checked_sweep(self.sweep, self.shortlist, keys, rates, read))
        return self


class Method(Optimiser, Step):
    """A step that trains on problems with Adam. Plug-ins and most shipped steps subclass it."""

    learning_rates: Rates = (1e-5,)
    """The peak learning rate. If there are several, validation problems choose one."""

    problems_per_step: Count = Field(32, ge=1)
    """The problems in one update, over all processes."""

    shots: int = Field(4, ge=0, le=64)
    """Worked problems before each question. They count towards the budget."""

    stem_share: float = Field(0.2, ge=0, le=1)
    """The share of short STEM problems among the training problems."""

    wordings: Wordings | None = None
    """The wordings of this step. If it is given, it wins over `posttraining.wordings`."""

    _rates = field_validator("learning_rates", mode="wrap")(distinct_list)

    @property
    def parts(self) -> Parts:
        problems = ProblemUse(self.problems_per_step, self.shots, self.stem_share, self.wordings)
        return Parts(
            problems=problems if self.problems_per_step else None,
            optimiser=self,
            learning_rates=self.learning_rates,
            takes_lora=True,
        )


class StepFamily(Settings):
    """A recipe section that stands for several steps."""

    def steps(self, problems: ProblemSettings) -> dict[str, Step]:
        raise NotImplementedError


def meter_of(step: Step, vocabulary: Vocabulary) -> Meter:
    """Return what counts the step's examples in one arm's tokens."""
    notation = step.parts.notation
    return notation.meter(vocabulary) if notation else Meter(vocabulary, step.cost)


def trials_of(step: Step) -> list[Trial]:
    """List every rate with every combination of the swept settings."""
    return [
        Trial(learning_rate=rate, settings=settings)
        for settings in combinations(step.sweep)
        for rate in step.parts.learning_rates or (0.0,)
    ]


def as_tried(step: Step, trial: Trial) -> Step:
    """Return the step with one trial's settings and rate."""
    rate = {"learning_rates": (trial.learning_rate,)} if step.parts.learning_rates else {}
    return step.varied(trial.settings | rate)


def swept_parts(step: Step) -> list[Parts]:
    """List the parts that the step may turn out to have, whichever trial is chosen."""
    return [step.varied(settings).parts for settings in combinations(step.sweep)]
