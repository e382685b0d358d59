"""Items, shots and training problems from the splits of the user's file."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, groupby

from data_gen.base.errors import InputError
from data_gen.languages import EXAMPLE_END
from data_gen.own.reading import read_problems
from data_gen.own.rows import OwnProblem
from data_gen.problems import SPLIT_PERCENT, Split

_ITEM_KEYS = {"probe": "probe.items", "validation": "--items or posttraining.validation_items"}


class ProblemFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self.problems = read_problems(path)
        # A changed formula may still be right, or give itself away, so it makes no fair distractor.
        # One such answer decides for the file: a forced choice on part of a probe would mislead.
        self.has_distractors = not any(problem.answer.is_formula for problem in self.problems)
        # A pool holds the rows of each identity, by split and format, and also by task.
        self._pools: dict[tuple[str, ...], list[list[OwnProblem]]] = defaultdict(list)
        for problem in self.problems:
            key = (problem.split, problem.format)
            for pool in (self._pools[key], self._pools[(*key, problem.task)]):
                if not pool or pool[-1][0].identity != problem.identity:
                    pool.append([])
                pool[-1].append(problem)

    def of_split(self, split: Split) -> list[OwnProblem]:
        return [problem for problem in self.problems if problem.split == split]

    def items(self, split: Split, count: int) -> list[list[OwnProblem]]:
        """Return so many items. Each has one row of an identity in each of its formats."""
        groups = groupby(self.of_split(split), key=lambda problem: problem.identity)
        items = [list({problem.format: problem for problem in rows}.values()) for _, rows in groups]
        if len(items) < count:
            raise self._too_few(split, len(items), f"{_ITEM_KEYS[split]} is {count:,}")
        return [sorted(item, key=lambda problem: problem.format) for item in items[:count]]

    def shots(
        self, problem: OwnProblem, split: Split, count: int, rng: random.Random
    ) -> list[OwnProblem]:
        """Draw other problems in the same format, and of the same task where there are enough."""
        # The problem itself may be among those drawn from its own split.
        needed = count + 1 if problem.split == split else count
        pool = self._pools[split, problem.format, problem.task]
        if len(pool) < needed:
            pool = self._pools[split, problem.format]
        if len(pool) < needed:
            reason = f"a prompt with {count} shots needs {needed} in the format {problem.format!r}"
            raise self._too_few(split, len(pool), reason)
        drawn = [rng.choice(rows) for rows in rng.sample(pool, needed)]
        return [shot for shot in drawn if shot.identity != problem.identity][:count]

    def training(
        self, shots: int, rng: random.Random, split: Split = "training"
    ) -> Iterator[list[OwnProblem]]:
        """Yield endless shuffled passes over a split, each problem after its training shots."""
        problems = self.of_split(split)
        if not problems:
            raise self._too_few(split, 0, "post-training needs some")
        # This refuses a rare format now, and not when its turn comes.
        for problem in {problem.format: problem for problem in problems}.values():
            self.shots(problem, "training", shots, random.Random(0))
        while True:
            for problem in rng.sample(problems, len(problems)):
                yield [*self.shots(problem, "training", shots, rng), problem]

    def _too_few(self, split: Split, found: int, reason: str) -> InputError:
        return InputError(
            f"{self.path}: {reason}, but the {split} split (about {SPLIT_PERCENT[split]}% of the "
            f"file's {len(self.problems):,} rows) has {found:,} such problems. Add problems, or "
            "ask for fewer."
        )


def prompt_text(shots: Sequence[OwnProblem], problem: OwnProblem) -> str:
    worked = (shot.prompt + shot.answer.completion + EXAMPLE_END for shot in shots)
    return "".join(worked) + problem.prompt


def prompt_turns(shots: Sequence[OwnProblem], problem: OwnProblem) -> list[str]:
    worked = [(shot.prompt, shot.answer.completion.lstrip()) for shot in shots]
    return [*chain(*worked), problem.prompt]
