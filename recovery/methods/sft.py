"""Supervised fine-tuning on the answers and their line ends."""

from typing import TYPE_CHECKING, Any

from recovery.posttraining.text_methods import Replaying

if TYPE_CHECKING:
    from recovery.posttraining.training import Training


class Sft(Replaying):
    spreads = True

    def fit(self, training: "Training") -> dict[str, Any]:
        return training.supervise()


METHOD = Sft
