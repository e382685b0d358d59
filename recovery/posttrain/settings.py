"""The recipe sections for post-training."""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import Field, field_validator

from data_gen.languages import Wordings
from data_gen.settings import Count, LearningRate, Settings
from recovery.training.settings import Lora, Optimiser

Rates = Annotated[tuple[LearningRate, ...], Field(min_length=1)]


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


class Method(Optimiser):
    learning_rates: Rates
    problems_per_step: Count = Field(32, ge=1)
    shots: int = Field(4, ge=0, le=64)
    stem_share: float = Field(0.2, ge=0, le=1)

    _rates = field_validator("learning_rates", mode="wrap")(_distinct_list)


class Sft(Method):
    learning_rates: Rates = (1e-5,)


class Grpo(Method):
    learning_rates: Rates = (1e-6,)
    group_size: int = Field(8, ge=2)
    temperature: float = Field(1.0, gt=0)
    # Room in a rollout beyond the longest right answer. Unused room is budget left unspent.
    spare_tokens: int = Field(2, ge=0)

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
