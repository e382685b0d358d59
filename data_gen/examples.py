"""Training examples: arithmetic and STEM problems of the training split, shots included."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from data_gen.errors import InputError
from data_gen.languages import LanguagePack, Wordings, load_packs
from data_gen.own.drawing import ProblemFile, prompt_text
from data_gen.problems import (
    TASKS,
    Problem,
    ProblemSettings,
    decimal_text,
    draw_arithmetic,
    draw_from_split,
)
from data_gen.stem import draw_stem


@dataclass(frozen=True)
class Example:
    prompt: str
    completion: str
    answer: list[str]
    # The identities of the problem and of its shots.
    problems: list[str]


def draw_training_problems(
    task: str, settings: ProblemSettings, count: int, rng: random.Random
) -> list[Problem]:
    """Different problems, so that no shot shows the answer."""
    attempt = (
        partial(draw_arithmetic, task, settings, rng)
        if task in TASKS
        else partial(draw_stem, task, rng)
    )
    drawn: dict[str, Problem] = {}
    for _ in range(count):
        problem = draw_from_split(attempt, "training", task, drawn)
        drawn[problem.identity] = problem
    return list(drawn.values())


def training_examples(
    problems: ProblemSettings, *, shots: int, wordings: Wordings, stem_share: float, seed: int
) -> Iterator[Example]:
    """An endless seeded stream. Problems may recur in it."""
    rng = random.Random(f"training/{seed}")
    if problems.file:
        return _own_examples(ProblemFile(problems.file), shots, rng)
    return _generated_examples(problems, shots, wordings, stem_share, rng)


def _own_examples(file: ProblemFile, shots: int, rng: random.Random) -> Iterator[Example]:
    for drawn in file.training(shots, rng):
        *context, problem = drawn
        yield Example(
            prompt=prompt_text(context, problem),
            completion=problem.answer.completion,
            answer=list(problem.answer.values),
            problems=[each.identity for each in drawn],
        )


def _generated_examples(
    problems: ProblemSettings, shots: int, wordings: Wordings, stem_share: float, rng: random.Random
) -> Iterator[Example]:
    packs = load_packs(problems.formats)
    stem_packs: Sequence[LanguagePack] = [pack for pack in packs if pack.stem]
    if stem_share and not stem_packs:
        raise InputError(
            "stem_share is above 0, but none of problems.formats has STEM wordings. "
            "Add a language, or set stem_share to 0."
        )
    while True:
        is_stem = rng.random() < stem_share
        pack = rng.choice(stem_packs if is_stem else packs)
        task = rng.choice(sorted(pack.stem) if is_stem else TASKS)
        wording = rng.choice(pack.wordings(task, wordings))
        *context, problem = drawn = draw_training_problems(task, problems, shots + 1, rng)
        yield Example(
            prompt=pack.prompt(context, problem, wording),
            completion=pack.completion(problem.answer),
            answer=[decimal_text(number) for number in problem.answer],
            problems=[each.identity for each in drawn],
        )
