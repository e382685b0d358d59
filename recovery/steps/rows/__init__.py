"""Fitting the new tokens' input rows to the original's hidden states."""

from typing import TYPE_CHECKING, Any

from pydantic import Field, field_validator

from data_gen.base.references import Model
from data_gen.base.settings import Count, distinct_list
from recovery.cures.parts import Parts
from recovery.cures.step import Rates, Step
from recovery.steps.rows.snippets import Snippets
from recovery.training.settings import Optimiser, RateSchedule

if TYPE_CHECKING:
    from recovery.cures.training import Training


class Rows(RateSchedule, Step):
    """It fits the subject's new input rows to a teacher's hidden states, with the body frozen."""

    arms, judged = ("subject",), False

    teacher: Model = Model("base")
    """The model to learn from: a folder, a hub id, `base` or `comparator`."""

    learning_rates: Rates = (3e-3,)
    """The peak learning rate. If there are several, validation data chooses one."""

    step_tokens: Count = Field(1024, ge=16)
    """The tokens of text in one update."""

    depth: float = Field(0.33, gt=0, le=1)
    """Hidden states are compared after this share of the layers. No later layer is run."""

    snippet_words: Count = Field(8, ge=2)
    """The length of the snippets that are read, in words."""

    _rates = field_validator("learning_rates", mode="wrap")(distinct_list)

    @property
    def parts(self) -> Parts:
        return Parts(
            text=Snippets(self.step_tokens, words=self.snippet_words),
            optimiser=Optimiser(warmup_share=self.warmup_share, weight_decay=self.weight_decay),
            learning_rates=self.learning_rates,
            has_teacher=True,
        )

    def fit(self, training: "Training") -> dict[str, Any]:
        from recovery.steps.rows.fitting import fit_rows

        return fit_rows(training, self.teacher, self.depth)


STEP = Rows
