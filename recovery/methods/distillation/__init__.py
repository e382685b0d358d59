"""Distillation from a teacher that has another tokenizer."""

from typing import TYPE_CHECKING, Any

from pydantic import Field

from data_gen.base.references import Model
from recovery.posttraining.text_methods import OnText
from recovery.training.settings import Parts

if TYPE_CHECKING:
    from recovery.posttraining.training import Training


class Distillation(Parts, OnText):
    spreads = True

    teacher: Model = Model("base")
    # Its part of each row's gradient. The rest is that of the next-token loss.
    teacher_share: float = Field(0.5, gt=0, le=1)
    # The rows whose last tokens the student writes itself.
    sampled_share: float = Field(0, ge=0, le=1)

    @property
    def has_teacher(self) -> bool:
        return True

    def fit(self, training: "Training") -> dict[str, Any]:
        from recovery.methods.distillation.loss import Lesson

        shares = self.teacher_share, self.sampled_share
        return training.supervise(Lesson(training.run, training.vocabulary, self.teacher, *shares))


METHOD = Distillation
