"""The recipe sections for post-training."""

import math
from collections.abc import Callable, Mapping
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, ValidationInfo, field_validator, model_validator

from data_gen.languages import Wordings
from data_gen.settings import Count, LearningRate, Settings, later_key
from recovery.training.settings import Lora, Optimiser

Rates = Annotated[tuple[LearningRate, ...], Field(min_length=1)]
RolloutLimit = Literal["longest", "own"]
RolloutEnd = Literal["newline", "probe"]

_MOST_TRIALS = 200
# These shape the sweep itself.
_NOT_SWEPT = ("learning_rates", "sweep", "shortlist", "signal_groups")


def _distinct_list(value: object, convert: Callable[[object], tuple[object, ...]]) -> object:
    values = convert(value if isinstance(value, list | tuple) else [value])
    if len(set(values)) < len(values):
        raise ValueError("lists a value twice")
    return values


class Posttraining(Settings):
    methods: tuple[Literal["sft", "grpo"], ...] = Field(("sft", "grpo"), min_length=1)
    budget_tokens: Count = Field(5_000_000, ge=1)
    seeds: int = Field(1, ge=1, le=100)
    wordings: Wordings = "training"
    lora: Lora | None = None
    checkpoints: int = Field(0, ge=0, le=20)
    validation_items: Count = Field(200, ge=4)

    _methods = field_validator("methods", mode="wrap")(_distinct_list)


class Shortlist(Settings):
    """Every trial first runs on a share of the budget, and only the best go on to the whole."""

    budget_share: float = Field(0.25, gt=0, lt=1)
    trials: int = Field(2, ge=1)


class Method(Optimiser):
    learning_rates: Rates
    problems_per_step: Count = Field(32, ge=1)
    shots: int = Field(4, ge=0, le=64)
    stem_share: float = Field(0.2, ge=0, le=1)
    sweep: dict[str, tuple[Any, ...]] = later_key({})
    shortlist: Shortlist | None = later_key(None)

    _rates = field_validator("learning_rates", mode="wrap")(_distinct_list)

    @property
    def variants(self) -> list[dict[str, Any]]:
        """Each combination of the swept settings, the rate aside. Without any, one empty one."""
        keys = sorted(self.sweep)
        combinations = product(*(self.sweep[key] for key in keys))
        return [dict(zip(keys, values, strict=True)) for values in combinations]

    def varied(self, changes: Mapping[str, Any]) -> Self:
        """With these settings, and no sweep."""
        return self.model_validate(self.model_dump(exclude={"sweep", "shortlist"}) | dict(changes))

    @field_validator("sweep", mode="before")
    @classmethod
    def _read_sweep(cls, sweep: Any) -> Any:
        """Each value is read as its own key would read it, so 2k and 2000 are one trial."""
        if not isinstance(sweep, dict):
            return {} if sweep is None else sweep
        known = [key for key in cls.model_fields if key not in _NOT_SWEPT]
        read = {}
        for key, given in sweep.items():
            if key not in known:
                raise ValueError(
                    f"cannot cover {key}. It takes {', '.join(known)}; the rates to try are "
                    "listed in learning_rates"
                )
            if given is not None:
                listed = given if isinstance(given, list | tuple) else [given]
                read[key] = tuple(cls._read_value(key, value) for value in listed)
                if not listed or len(set(read[key])) < len(listed):
                    raise ValueError(f"{key} lists {'a value twice' if listed else 'no value'}")
        return read

    @classmethod
    def _read_value(cls, key: str, value: Any) -> Any:
        try:
            return getattr(cls.model_validate({key: value}, context="one key"), key)
        except ValidationError as error:
            reason = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise ValueError(f"{key} cannot be {value!r}: {reason.lower()}") from None

    @model_validator(mode="after")
    def _check_trials(self) -> Self:
        trials = len(self.learning_rates) * math.prod(map(len, self.sweep.values()))
        if trials > _MOST_TRIALS:
            raise ValueError(f"the sweep has {trials:,} trials, and may have {_MOST_TRIALS}")
        if self.shortlist and self.shortlist.trials >= trials:
            raise ValueError(
                f"shortlist.trials is {self.shortlist.trials}, which drops none of the {trials} "
                "trials. Lower it, list more settings to try, or set shortlist to null"
            )
        return self


class Sft(Method):
    learning_rates: Rates = (1e-5,)


class Grpo(Method):
    learning_rates: Rates = (1e-6,)
    group_size: int = Field(8, ge=2)
    temperature: float = Field(1.0, gt=0)
    # Room in a rollout beyond the right answer. Unused room is budget left unspent.
    spare_tokens: int = Field(2, ge=0)
    rollout_limit: RolloutLimit = later_key("longest")
    rollout_end: RolloutEnd = later_key("newline")
    signal_groups: Count = later_key(0, ge=0, le=100_000)
    least_mixed: float = later_key(0.0, ge=0, le=1)

    @model_validator(mode="after")
    def _check_strata(self, info: ValidationInfo) -> Self:
        chooses = any(self.sweep.get("least_mixed", [self.least_mixed]))
        if chooses and not self.signal_groups and info.context != "one key":
            raise ValueError("least_mixed chooses strata by sampled groups; set signal_groups too")
        return self

    @property
    def rollouts_per_step(self) -> int:
        return self.problems_per_step * self.group_size


Exploration = Literal["scratchpad", "place_role", "xval", "fone", "bittokens"]


class Exploratory(Optimiser):
    """Methods that change how numbers are written. They are reported, but not judged."""

    methods: tuple[Exploration, ...] = Field(min_length=1)
    learning_rate: LearningRate = 1e-5
    problems_per_step: Count = Field(32, ge=1)
    shots: int = Field(4, ge=0, le=64)

    _methods = field_validator("methods", mode="wrap")(_distinct_list)
