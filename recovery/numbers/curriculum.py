"""BitTokens' curriculum: products of few bits first, and more problems of the weak tasks."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from data_gen.numbers.questions import Question
from data_gen.numbers.tasks import TaskSettings, draw_binary, draw_question
from data_gen.problems import Split

# A level is the number of one-bits in the two operands together.
LEVELS = range(2, 107)
_STAGED = ("multiplication", "division")
# So many levels are open at first, and each success opens so many more.
_FIRST_OPEN, _OPENED = round(0.15 * len(LEVELS)), round(0.02 * len(LEVELS))
_REVIEWED_PROBLEMS = 48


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
            self.open_levels = {name: _FIRST_OPEN for name in self.shares if name in _STAGED}

    def draw(self, rng: random.Random) -> Question:
        (task,) = rng.choices(list(self.shares), list(self.shares.values()))
        if task not in self.open_levels:
            return draw_question(task, self.tasks, "training", rng)
        easier, harder = LEVELS[: self.open_levels[task]], LEVELS[self.open_levels[task] :]
        if rng.random() < 0.2:
            (bits,) = rng.choices(harder, [0.8**distance for distance in range(len(harder))])
        else:
            bits = rng.choice(easier)
        return draw_binary(task, bits, self.tasks, "training", rng)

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
                self.open_levels[task] += _OPENED
        # On mastery, or halfway, a task moves on to the decimal problems that it is tested on.
        self.open_levels = {
            task: count
            for task, count in self.open_levels.items()
            if count < len(LEVELS) and progress < 0.5
        }
        total = sum(weakness.values())
        self.shares = {task: (self.shares[task] + weakness[task] / total) / 2 for task in weakness}

    def _hardest(self, task: str, split: Split, rng: random.Random) -> Question:
        if task not in self.open_levels:
            return draw_question(task, self.tasks, split, rng)
        bits = rng.choice(LEVELS[: self.open_levels[task]][-3:])
        return draw_binary(task, bits, self.tasks, split, rng)
