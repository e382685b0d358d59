"""Held-out problems, and a model's results on them: one row a problem."""

import random
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import fmean
from typing import Any, NotRequired, TypedDict

import torch

from data_gen.numbers import traces
from data_gen.numbers.expressions import Choice, as_choice, read_choices
from data_gen.numbers.questions import OPERATIONS, Question, distinct
from data_gen.numbers.tasks import TaskSettings, draw_question, odd_twin
from data_gen.problems import Split, decimal_text, split_of
from recovery.numbers.model import SCORED_AT_ONCE, NumberModel, in_passes
from recovery.numbers.scores import is_exact, log_smape, read_answer
from recovery.numbers.settings import MAIN_TEST, ODD, Experiment

# A completion has room for so many tokens beyond the longest right one.
_SPARE_TOKENS = 4


class Result(TypedDict):
    """A row of results.jsonl."""

    task: str
    problem: str
    prompt: str
    # These are the tokens of the prompt with its right completion.
    tokens: int
    completion: str
    # A question's answer is a list of numbers, and any other is one text.
    answer: list[str] | str | None
    # It is None where the completion cannot be read. A choice has no such key.
    given: NotRequired[list[str] | str | None]
    correct: bool
    # Only a question has this score, and only a calculation has steps.
    log_smape: NotRequired[float]
    first_wrong_step: NotRequired[Any]


Scorer = Callable[[NumberModel], list[Result]]


def scorers_of(recipe: Experiment) -> dict[str, Scorer]:
    """Return the recipe's tests by their titles, each with its problems drawn or read."""
    count = recipe.evaluation.problems
    if recipe.is_calculator:
        return {MAIN_TEST: partial(score_calculations, questions=held_out(None, "probe", count))}
    scorers: dict[str, Scorer] = {}
    for title, tasks in ({MAIN_TEST: recipe.tasks} | recipe.evaluation.tests).items():
        questions = held_out(tasks, "probe", count)
        scorers[title] = partial(score_questions, questions=questions)
        if odd := [one for one in questions if odd_twin(one, tasks) == one.identity]:
            scorers[title + ODD] = partial(score_questions, questions=odd)
    if "expression" in recipe.tasks.names:
        questions = held_out(TaskSettings(names=("expression",)), "probe", count)
        rng = random.Random(0)
        choices = [as_choice(question, rng) for question in questions]
        title = "generated four-choice test (chance is 25%)"
        scorers[title] = partial(score_choices, choices=choices, ends=True)
    if path := recipe.evaluation.choices_file:
        # The file's own rule scores no end. Its small sums also occur among the training problems.
        name, choices = Path(path).name, read_choices(path)
        scorers[f"{name}, all items"] = partial(score_choices, choices=choices, ends=False)
        if unseen := [one for one in choices if split_of(one.identity) != "training"]:
            title = f"{name}, items never trained on"
            scorers[title] = partial(score_choices, choices=unseen, ends=False)
    return scorers


def held_out(tasks: TaskSettings | None, split: Split, count: int) -> list[Question]:
    """Draw problems that no seed changes. Without `tasks`, they are the calculator's."""
    rng = random.Random(f"numbers/{split}")
    if tasks is None:
        signs = cycle(OPERATIONS)
        return distinct(
            lambda: traces.draw_calculation(next(signs), split, rng, uniform=True), count
        )
    names = cycle(tasks.names)
    return distinct(lambda: draw_question(next(names), tasks, split, rng), count)


def score_questions(model: NumberModel, questions: Sequence[Question]) -> list[Result]:
    rows = [model.encoding.row(one.prompt, one.completion) for one in questions]
    room = max(row.completion_tokens for row in rows) + _SPARE_TOKENS
    written = model.answers([one.prompt for one in questions], room)
    results = []
    for question, row, (completion, cut_off) in zip(questions, rows, written, strict=True):
        given = None if cut_off else read_answer(completion, len(question.answer))
        pairs = list(zip(given, question.answer, strict=True)) if given else []
        result = Result(
            task=question.task,
            problem=question.identity,
            prompt=question.prompt,
            tokens=len(row.tokens),
            completion=completion,
            answer=list(map(decimal_text, question.answer)),
            given=None if given is None else list(map(str, given)),
            correct=bool(pairs) and all(is_exact(*pair) for pair in pairs),
            log_smape=fmean(log_smape(*pair) for pair in pairs) if pairs else 0.0,
        )
        results.append(result)
    return results


def score_calculations(model: NumberModel, questions: Sequence[Question]) -> list[Result]:
    grammar = model.encoding.settings.grammar
    written = model.answers([one.prompt for one in questions], traces.LONGEST[grammar])
    results = []
    for question, (completion, cut_off) in zip(questions, written, strict=True):
        reference = traces.Calculation.parse(question.prompt).trace(grammar, completion)
        answer = traces.answer_of(reference)
        given = None if cut_off else traces.answer_of(completion)
        result = Result(
            task=question.task,
            problem=question.identity,
            prompt=question.prompt,
            tokens=len(model.encoding.row(question.prompt, reference).tokens),
            completion=completion,
            answer=answer,
            given=given,
            correct=given == answer,
            first_wrong_step=traces.first_wrong_step(completion, reference),
        )
        results.append(result)
    return results


@torch.no_grad()
def score_choices(model: NumberModel, choices: Sequence[Choice], *, ends: bool) -> list[Result]:
    """Let the likeliest ending win, and a tie lose. With `ends`, 10 cannot win as a part of 104."""
    rows = [
        model.encoding.row(one.context, ending, ends=ends)
        for one in choices
        for ending in one.endings
    ]
    nats = torch.empty(len(rows))
    for lot in in_passes(rows, SCORED_AT_ONCE):
        nats[lot] = model.costs([rows[index] for index in lot]).nats.cpu()
    nats = nats.view(len(choices), -1)  # [choices, endings]
    results = []
    for number, (choice, own) in enumerate(zip(choices, nats, strict=True)):
        others = torch.cat([own[: choice.label], own[choice.label + 1 :]])
        result = Result(
            task="1 operation" if choice.operations == 1 else f"{choice.operations} operations",
            problem=choice.identity,
            prompt=choice.context,
            tokens=len(rows[number * len(own) + choice.label].tokens),
            completion=choice.endings[int(own.argmin())],
            answer=choice.endings[choice.label],
            correct=bool((others > own[choice.label]).all()),
        )
        results.append(result)
    return results
