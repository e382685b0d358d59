"""Training examples: arithmetic and STEM problems of the training split, shots included."""

import random
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from data_gen.base.errors import InputError
from data_gen.drawing import draw_problem
from data_gen.languages import LanguagePack, Turns, Wordings, load_packs
from data_gen.own.problem_file import ProblemFile, prompt_text, prompt_turns
from data_gen.problems import (
    TASKS,
    Problem,
    ProblemSettings,
    Split,
    decimal_text,
    draw_from_split,
)
from data_gen.stem import draw_stem


@dataclass(frozen=True)
class Example:
    """A prompt to train on, with its right completion and the answer that the grader expects."""

    prompt: str
    completion: str
    answer: list[str]
    # These are the identities of the shots and, last, of the problem.
    problems: list[str]
    # It names the kind, such as "addition, polish, 3 digits". A saved schedule does not keep it.
    stratum: str = field(default="", compare=False)
    turns: Turns = None


def draw_training_problems(
    task: str, settings: ProblemSettings, count: int, rng: random.Random, last: Split = "training"
) -> list[Problem]:
    """Return different problems, so that no shot shows the answer. The last is of split `last`."""
    drawn: dict[str, Problem] = {}
    for number in range(1, count + 1):
        split = last if number == count else "training"
        if task in TASKS:
            problem = draw_problem(task, settings, rng, split, drawn)
        else:
            problem = draw_from_split(partial(draw_stem, task, rng), split, task, drawn)
        drawn[problem.identity] = problem
    return list(drawn.values())


def training_examples(
    problems: ProblemSettings,
    *,
    shots: int,
    wordings: Wordings,
    stem_share: float,
    seed: int,
    split: Split = "training",
    left_out: Collection[str] = (),
) -> Iterator[Example]:
    """Return an endless seeded stream of examples, in which problems may recur.

    Each asks a problem of `split`, after so many `shots` from the training split, in the packs'
    `wordings`. A `stem_share` of them are word problems. The strata that are `left_out` are
    skipped.
    """
    rng = random.Random(f"{split}/{seed}")
    if problems.file:
        examples = _own_examples(ProblemFile(problems.file), shots, split, rng, problems.chat)
    else:
        examples = _generated_examples(problems, shots, wordings, stem_share, split, rng)
    return (example for example in examples if example.stratum not in left_out)


def _own_examples(
    file: ProblemFile, shots: int, split: Split, rng: random.Random, chat: bool
) -> Iterator[Example]:
    for drawn in file.training(shots, rng, split):
        *context, problem = drawn
        yield Example(
            prompt=prompt_text(context, problem),
            completion=problem.answer.completion,
            answer=list(problem.answer.values),
            problems=[each.identity for each in drawn],
            stratum=f"{problem.task}, {problem.format}",
            turns=prompt_turns(context, problem) if chat else None,
        )


def _generated_examples(
    problems: ProblemSettings,
    shots: int,
    wordings: Wordings,
    stem_share: float,
    split: Split,
    rng: random.Random,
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
        drawn = draw_training_problems(task, problems, shots + 1, rng, split)
        *context, problem = drawn
        stratum = f"{task}, {pack.name}"
        if not is_stem:
            stratum += ", 1 digit" if problem.digits == 1 else f", {problem.digits} digits"
        yield Example(
            prompt=pack.prompt(context, problem, wording),
            completion=pack.completion(problem.answer),
            answer=[decimal_text(number) for number in problem.answer],
            problems=[each.identity for each in drawn],
            stratum=stratum,
            turns=pack.turns(context, problem, wording) if problems.chat else None,
        )
