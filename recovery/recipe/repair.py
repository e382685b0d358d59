"""The recipe of a repair: one cure, applied to one swapped model."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from data_gen.base.settings import Count, Settings
from data_gen.corpus.text import Text
from evals.run_folder.schema import REPAIR
from recovery.cures.cure import Cure
from recovery.recipe.shared import Recipe, Shares, steps_with_a_share


def budget_root(budget_tokens: int) -> int:
    """The number of updates grows with the root of the budget, and so does their size."""
    return max(64, round(math.sqrt(budget_tokens)))


class RepairSettings(Settings):
    model: str = Field(min_length=1)
    """The swapped model: a folder or a hub id."""

    phases: Shares
    """The steps in their order, each with its share of the budget. A share of 0 leaves one out."""

    held_out: dict[str, Annotated[str, Field(min_length=1)]] = Field(default_factory=dict)
    """By language, a file of text to measure on. Otherwise some of the corpus is held out."""

    work_fields: tuple[str, ...] = ("work", "book", "title", "url")
    """The first of these fields that a row of text has names its work, such as a book. Whole works
    are held out, and the passages of one count as one in an interval."""

    held_out_chats: dict[str, Text] = Field(default_factory=dict)
    """By language, a file of conversations whose first questions the models reply to. Otherwise
    some of `posttraining.chats` are held out, or sentences of the held-out text are the prompts."""

    reply_prompts: Count = Field(50, ge=0)
    """Each model replies to so many prompts in each language, and to half as many for validation.
    With 0, replies are not measured and decide nothing."""

    reply_characters: Count = Field(400, ge=20)
    """A reply that is not over after so many characters counts as one that does not stop."""

    replay_share: float = Field(0, ge=0, lt=1)
    """In a chat model's training, this share of the tokens of text goes to replies that the
    original wrote itself."""

    chooses_difficulty: bool = False
    """Whether to ease `problems.digits`, `decimals` and `list_length` to suit the original."""

    control: bool = False
    """Whether the original is trained too, on the same text and steps, outside the budget."""


class RepairRecipe(Recipe):
    """`recovery repair` writes this recipe itself, and `--set` changes it."""

    base: str = Field(min_length=1)
    """The original, from which `repair.model` was made."""

    repair: RepairSettings
    """The model to repair, and the steps that do it."""

    @classmethod
    def steps_named_in(cls, values: Mapping[str, Any]) -> list[str]:
        repair = values.get("repair")
        return steps_with_a_share(repair.get("phases") if isinstance(repair, dict) else None)

    @property
    def cure(self) -> Cure:
        return self.chain(self.repair.phases, "repair.phases")

    @property
    def all_cures(self) -> dict[str, Cure]:
        return {REPAIR: self.cure}

    @property
    def given_models(self) -> list[str]:
        return [self.base, self.repair.model]

    @property
    def shaping_model(self) -> str:
        return self.repair.model

    @property
    def probes_merged_adapters(self) -> bool:
        """Each phase hands on a plain model."""
        return True

    def stored(self) -> dict[str, Any]:
        """The sizes that follow the budget are left out, so that they also follow a new one."""
        values = super().stored()
        for (section, key), size in self.update_sizes.items():
            if (values.get(section) or {}).get(key) == size:
                del values[section][key]
        return values

    @property
    def update_sizes(self) -> dict[tuple[str, str], int]:
        """Return the default size of each step's updates, by section and key."""
        budget, ranks = self.posttraining.budget_tokens, self.compute.posttraining_processes
        root = budget_root(budget)
        problems = max(ranks, min(1 + budget // 2000, max(8, root // 80)))
        sizes = {("rows", "step_tokens"): root, ("sft", "problems_per_step"): problems}
        for name in ("text", "distillation", "copying"):
            if step := getattr(self, name):
                # Every rank needs a row, and few scripts take more than a token for two bytes.
                least = ranks * step.parts.text.row_bytes(self.posttraining.passage_bytes) // 2
                sizes[name, "step_tokens"] = max(root, least) if ranks > 1 else root
        return sizes

    def with_defaults(self) -> Self:
        sections = {
            section: step.model_copy(update={key: size})
            for (section, key), size in self.update_sizes.items()
            if (step := getattr(self, section)) and key not in step.model_fields_set
        }
        return self.model_copy(update=sections)

    @model_validator(mode="after")
    def _check_repair(self) -> Self:
        if not self.corpus.sources:
            raise ValueError("a repair needs text in corpus.sources")
        if self.repair.chooses_difficulty and self.problems.file:
            raise ValueError("problems.file has no levels, so unset repair.chooses_difficulty")
        if self.repair.held_out_chats and not self.repair.reply_prompts:
            raise ValueError("nothing would read repair.held_out_chats; raise repair.reply_prompts")
        for name, step in self.cure.steps.items():
            if step.shortlist:
                raise ValueError(f"a repair trains every trial in full; unset {name}.shortlist")
            if step.parts.notation:
                raise ValueError(f"{name} leaves no plain model, so it cannot be in a repair")
        for name in self.step_sections:
            if name not in self.cure.steps:
                raise ValueError(
                    f"nothing would read the settings of {name}. Give it a share in "
                    "repair.phases, or leave them out"
                )
        return self
