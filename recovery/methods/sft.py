"""Supervised fine-tuning on the answers and their line ends."""

from typing import TYPE_CHECKING, Any

from recovery.posttraining.method import Method
from recovery.posttraining.schedule import encode_example

if TYPE_CHECKING:
    from recovery.posttraining.training import Training


class Sft(Method):
    spreads = True

    def fit(self, training: "Training") -> dict[str, Any]:
        from recovery.training.supervised import ExampleSteps, train_supervised

        vocabulary = training.vocabulary
        steps = [[encode_example(one, vocabulary) for one in s] for s in training.schedule.steps]
        rows = train_supervised(training.run, vocabulary, ExampleSteps(steps))
        return {"tokens": rows[-1]["tokens"]}


METHOD = Sft
