"""BitTokens' curriculum: products of few bits first, and more problems of the weak tasks."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat

from data_gen.numbers.questions import Question
from data_gen.numbers.tasks import SCALING, TaskSettings, draw_binary, draw_question, draw_sparse
from data_gen.problems import Split

# The share of the levels that is open at first, and the share that each success adds.
_FIRST_OPEN, _OPENED = 0.15, 0.02
# A review asks about so many of the hardest open levels.
_REVIEWED_LEVELS, _REVIEWED_PROBLEMS = 3, 48
# After so many draws that fell in another split, it asks about any level.
_PATIENT_DRAWS = 500
_FLOAT_BITS = 53


@dataclass
class Curriculum:
    tasks: TaskSettings
    # This counts the open levels of each task that is still on binary problems.
    open_levels: dict[str, int] = field(default_factory=dict)
    # Each task gets this share of the problems.
    shares: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.shares:
            self.shares = dict.fromkeys(self.tasks.names, 1 / len(set(self.tasks.names)))
            first = max(round(_FIRST_OPEN * len(self.levels)), _REVIEWED_LEVELS)
            self.open_levels = {name: first for name in self.shares if name in SCALING}
        self._release_mastered()

    @property
    def levels(self) -> range:
        """A level is the number of one-bits in the two operands together."""
        return range(2, 2 * max(self.tasks.bits, default=_FLOAT_BITS) + 1)

    def draw(self, rng: random.Random) -> Question:
        (task,) = rng.choices(list(self.shares), list(self.shares.values()))
        if task not in self.open_levels:
            return draw_question(task, self.tasks, "training", rng)
        count = self.open_levels[task]
        easier, harder = self.levels[:count], self.levels[count:]

        def level() -> int:
            if rng.random() < 0.2:
                return rng.choices(harder, [0.8**distance for distance in range(len(harder))])[0]
            return rng.choice(easier)

        return self._at(level, task, "training", rng)

    def review(
        self, score: Callable[[Sequence[Question]], float], progress: float, rng: random.Random
    ) -> None:
        """Open more levels where the model does well, and give weak tasks a larger share.

        `score` gives log-sMAPE, and `progress` is the share of training that is done.
        """
        weakness = {}
        for task in self.shares:
            found = score(
                [self._hardest(task, "validation", rng) for _ in range(_REVIEWED_PROBLEMS)]
            )
            weakness[task] = (1 - found) ** 2 + 1e-3
            if task in self.open_levels and found >= 0.9 * (1 - progress):
                self.open_levels[task] += max(round(_OPENED * len(self.levels)), 1)
        self._release_mastered()
        # Halfway, every task moves on to the problems that it is tested on.
        if progress >= 0.5:
            self.open_levels = {}
        total = sum(weakness.values())
        self.shares = {task: (self.shares[task] + weakness[task] / total) / 2 for task in weakness}

    def _release_mastered(self) -> None:
        """Let a task whose levels are all open move on to the problems that it is tested on."""
        self.open_levels = {
            task: count for task, count in self.open_levels.items() if count < len(self.levels)
        }

    def _hardest(self, task: str, split: Split, rng: random.Random) -> Question:
        if task not in self.open_levels:
            return draw_question(task, self.tasks, split, rng)
        hardest = self.levels[: self.open_levels[task]][-_REVIEWED_LEVELS:]
        # Short operands may leave these levels without a problem in the split.
        pools = chain(repeat(hardest, _PATIENT_DRAWS), repeat(self.levels))
        return self._at(lambda: rng.choice(next(pools)), task, split, rng)

    def _at(
        self, level: Callable[[], int], task: str, split: Split, rng: random.Random
    ) -> Question:
        if self.tasks.bits:
            return draw_sparse(task, level, self.tasks, split, rng)
        return draw_binary(task, level(), self.tasks, split, rng)
