"""Fitting the new tokens' input rows to the original's hidden states."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pydantic import Field

from data_gen.base.references import Model
from data_gen.base.settings import Count
from data_gen.passages import Passage
from evals.arms import ARMS
from recovery.methods.rows.snippets import snippets
from recovery.posttraining.method import Rates, Supply
from recovery.posttraining.text_methods import OnText

if TYPE_CHECKING:
    from recovery.posttraining.training import Training


class Rows(OnText):
    takes_lora = False
    arms, unused = (
        ARMS[:1],
        ("problems_per_step", "shots", "stem_share", "wordings", "table_epsilon"),
    )

    teacher: Model = Model("base")
    learning_rates: Rates = (3e-3,)
    # The share of the layers, from the lowest, after which the states are compared.
    depth: float = Field(0.33, gt=0, le=1)
    snippet_words: Count = Field(8, ge=2)

    @property
    def has_teacher(self) -> bool:
        return True

    @property
    def text_settings(self) -> dict[str, Any]:
        return super().text_settings | {"snippet_words": self.snippet_words}

    def passages(self, text: Supply) -> Iterator[Passage]:
        return snippets(text, self.snippet_words)

    def fit(self, training: "Training") -> dict[str, Any]:
        from recovery.methods.rows.fitting import fit_rows

        return fit_rows(training, self.teacher, self.depth)


METHOD = Rows
