"""Distillation from a teacher that has another tokenizer."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pydantic import Field

from data_gen.base.references import Model
from recovery.cures.parts import Parts
from recovery.cures.text_steps import TextMethod

if TYPE_CHECKING:
    from recovery.cures.training import Training


class Distillation(TextMethod):
    teacher: Model = Model("base")
    # The teacher has this part of each row's gradient, and the next-token loss has the rest.
    teacher_share: float = Field(0.5, gt=0, le=1)
    # In this share of the rows, the student writes the last tokens itself.
    sampled_share: float = Field(0, ge=0, le=1)

    @property
    def parts(self) -> Parts:
        return replace(super().parts, has_teacher=True)

    def fit(self, training: "Training") -> dict[str, Any]:
        from recovery.steps.distillation.loss import Lesson

        shares = self.teacher_share, self.sampled_share
        return training.supervise(Lesson(training.run, training.vocabulary, self.teacher, *shares))


STEP = Distillation
