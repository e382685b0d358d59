"""Supervised fine-tuning on the answers and their line ends."""

from collections.abc import Sequence
from typing import Any

from recovery.posttrain.schedule import Cost, Schedule, encode_example
from recovery.posttrain.settings import Sft
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.run import TrainingRun
from recovery.training.supervised import TokenRow, train_supervised


class ExampleSteps:
    def __init__(self, schedule: Schedule, vocabulary: Vocabulary) -> None:
        encoded = [[encode_example(one, vocabulary) for one in step] for step in schedule.steps]
        self.steps = [
            [TokenRow(prompt + answer, len(prompt)) for prompt, answer in step] for step in encoded
        ]
        self.tokens: Sequence[int] = [sum(len(row.ids) for row in step) for step in self.steps]
        self.most_rows = max(map(len, self.steps))
        self.longest_row = max(len(row.ids) for step in self.steps for row in step)

    def rows(self, step: int) -> list[TokenRow]:
        return self.steps[step]


def fit(
    run: TrainingRun, vocabulary: Vocabulary, schedule: Schedule, cost: Cost, settings: Sft
) -> dict[str, Any]:
    rows = train_supervised(run, vocabulary, ExampleSteps(schedule, vocabulary))
    return {"tokens": rows[-1]["tokens"]}
