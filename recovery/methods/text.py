"""Next-token training on text, of the whole model or of its tables and outer layers."""

from typing import TYPE_CHECKING, Any

from recovery.posttraining.text_methods import OnText
from recovery.training.settings import Parts

if TYPE_CHECKING:
    from recovery.posttraining.training import Training


class TextTraining(Parts, OnText):
    spreads = True

    def fit(self, training: "Training") -> dict[str, Any]:
        return training.supervise()


METHOD = TextTraining
