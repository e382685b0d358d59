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
    """It trains on text, and also towards a teacher's predictions across the two tokenizers."""

    teacher: Model = Model("base")
    """The model to learn from: a folder, a hub id, `base` or `comparator`."""

    teacher_share: float = Field(0.5, gt=0, le=1)
    """The teacher's part of the gradient. The next-token loss has the rest."""

    sampled_share: float = Field(0, ge=0, le=1)
    """In this share of the passages and problems, the student writes the last tokens itself, up to
    16. Only the teacher guides those."""

    @property
    def parts(self) -> Parts:
        return replace(super().parts, has_teacher=True)

    def fit(self, training: "Training") -> dict[str, Any]:
        from recovery.steps.distillation.loss import Lesson

        shares = self.teacher_share, self.sampled_share
        return training.supervise(Lesson(training.run, training.vocabulary, self.teacher, *shares))


STEP = Distillation
