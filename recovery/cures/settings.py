"""The recipe section `posttraining`, which all steps share."""

from pydantic import Field, field_validator

from data_gen.base.settings import Count, Settings, distinct_list
from data_gen.corpus.text import Text
from data_gen.languages import Wordings
from evals.stats.thresholds import FEWEST_SEEDS
from recovery.training.settings import Lora


class Posttraining(Settings):
    """The keys that both a study and a repair read."""

    budget_tokens: Count = Field(5_000_000, ge=1)
    # Without a value, each step takes the wordings that are usual for it.
    wordings: Wordings | None = None
    lora: Lora | None = None
    validation_items: Count = Field(200, ge=4)
    passage_bytes: Count = Field(1000, ge=100)
    chats: Text | None = None
    chat_share: float = Field(0.25, gt=0, lt=1)


class StudyPosttraining(Posttraining):
    """A study also has a verdict, seeds and curves."""

    methods: tuple[str, ...] = Field(("sft", "grpo"), min_length=1)
    seeds: int = Field(FEWEST_SEEDS, ge=1, le=100)
    checkpoints: int = Field(0, ge=0, le=20)
    # Checkpoints only draw a curve, so they may have fewer seeds and items than the verdict.
    checkpoint_seeds: int | None = Field(None, ge=1)
    checkpoint_items: Count | None = Field(None, ge=4)

    _methods = field_validator("methods", mode="wrap")(distinct_list)
