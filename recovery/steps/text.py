"""Next-token training on text, of the whole model or of its tables and outer layers."""

from typing import TYPE_CHECKING, Any

from recovery.cures.text_steps import TextMethod

if TYPE_CHECKING:
    from recovery.cures.training import Training


class TextTraining(TextMethod):
    """It trains the model to predict the next token of text."""

    def fit(self, training: "Training") -> dict[str, Any]:
        return training.supervise()


STEP = TextTraining
