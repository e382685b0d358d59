"""Supervised fine-tuning on the answers and their line ends."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from recovery.cures.parts import Parts
from recovery.cures.text_steps import MethodWithReplay

if TYPE_CHECKING:
    from recovery.cures.training import Training


class Sft(MethodWithReplay):
    """It trains on the right answers to problems."""

    @property
    def parts(self) -> Parts:
        return replace(super().parts, spreads=True)

    def fit(self, training: "Training") -> dict[str, Any]:
        return training.supervise()


STEP = Sft
