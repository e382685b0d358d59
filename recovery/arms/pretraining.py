"""Continued pretraining: at every update both arms read the same text, each in its own tokens."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from data_gen.corpus.ids import StepIds
from recovery.models.context import check_context
from recovery.tokens.vocabulary import Vocabulary
from recovery.tokens.windows import windows
from recovery.training.rows import TokenRow
from recovery.training.run import TrainingRun
from recovery.training.supervised import train_supervised


class Totals(NamedTuple):
    updates: int
    # These are the arm's own tokens.
    tokens: int


class TextSteps:
    """The ids of each update, cut into rows of at most `sequence_length`."""

    def __init__(self, ids: StepIds, sequence_length: int) -> None:
        self.ids = ids
        # An update's first id is only context.
        self.tokens: Sequence[int] = [int(length) - 1 for length in ids.lengths]
        self.longest_row = sequence_length
        self.most_rows = math.ceil(max(self.tokens) / (sequence_length - 1))
        self.last_row = max(self.tokens) - (self.most_rows - 1) * (sequence_length - 1) + 1

    def rows(self, step: int) -> list[TokenRow]:
        ids = self.ids[step]
        return [TokenRow(ids[window], 1) for window in windows(len(ids), self.longest_row)]


def pretrain_arm(run: TrainingRun, ids: Path, sequence_length: int) -> Totals:
    check_context(run.model, sequence_length, "pretraining.sequence_length")
    steps = TextSteps(StepIds(ids), sequence_length)
    logged = train_supervised(run, Vocabulary.load(run.model), steps)
    return Totals(len(logged), int(logged[-1]["tokens"]))
