"""Held-out problems, and a model's results on them: one row a problem."""

import random
from collections.abc import Sequence
from itertools import cycle
from statistics import fmean
from typing import Any

import torch

from data_gen.numbers import traces
from data_gen.numbers.expressions import Choice
from data_gen.numbers.questions import OPERATIONS, Question, distinct
from data_gen.numbers.tasks import TaskSettings, draw_question
from data_gen.problems import Split, decimal_text
from recovery.numbers.model import NumberModel, in_passes
from recovery.numbers.scores import is_exact, log_smape, read_answer

Result = dict[str, Any]
# Room in a completion beyond the longest right one.
_SPARE_TOKENS = 4


def held_out(tasks: TaskSettings | None, split: Split, count: int) -> list[Question]:
    """The same for every seed. Without `tasks` they are the calculator's, with uniform operands."""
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
    room = max(len(row.tokens) - row.context for row in rows) + _SPARE_TOKENS
    written = model.answers([one.prompt for one in questions], room)
    results = []
    for question, row, (completion, cut_off) in zip(questions, rows, written, strict=True):
        given = None if cut_off else read_answer(completion, len(question.answer))
        pairs = list(zip(given or (), question.answer, strict=False))
        results.append(
            _result(question, len(row.tokens), completion)
            | {
                "answer": list(map(decimal_text, question.answer)),
                "given": None if given is None else [str(number) for number in given],
                "correct": bool(pairs) and all(is_exact(*pair) for pair in pairs),
                "log_smape": fmean(log_smape(*pair) for pair in pairs) if pairs else 0.0,
            }
        )
    return results


def score_calculations(model: NumberModel, questions: Sequence[Question]) -> list[Result]:
    grammar = model.encoding.settings.grammar
    written = model.answers([one.prompt for one in questions], traces.LONGEST[grammar])
    results = []
    for question, (completion, cut_off) in zip(questions, written, strict=True):
        reference = traces.Calculation.parse(question.prompt).trace(grammar, completion)
        given, answer = (
            None if cut_off else traces.answer_of(completion),
            traces.answer_of(reference),
        )
        results.append(
            _result(
                question, len(model.encoding.row(question.prompt, reference).tokens), completion
            )
            | {
                "answer": answer,
                "given": given,
                "correct": given == answer,
                "first_wrong_step": traces.first_wrong_step(completion, reference),
            }
        )
    return results


@torch.no_grad()
def score_choices(model: NumberModel, choices: Sequence[Choice], *, ends: bool) -> list[Result]:
    """The likeliest ending wins, and a tie loses. With `ends`, 10 cannot win as a part of 104."""
    rows = [
        model.encoding.row(one.context, ending, ends=ends)
        for one in choices
        for ending in one.endings
    ]
    costs = torch.empty(len(rows))
    for lot in in_passes(rows, 8192):
        costs[lot] = model.costs([rows[index] for index in lot])[1].cpu()
    results = []
    for number, (choice, own) in enumerate(zip(choices, costs.view(len(choices), -1), strict=True)):
        results.append(
            {
                "task": f"{choice.operations} operation{'s' * (choice.operations != 1)}",
                "problem": choice.identity,
                "prompt": choice.context,
                "tokens": len(rows[number * len(own) + choice.label].tokens),
                "completion": choice.endings[int(own.argmin())],
                "answer": choice.endings[choice.label],
                "correct": int((own > own[choice.label]).sum()) == len(own) - 1,
            }
        )
    return results


def _result(question: Question, tokens: int, completion: str) -> Result:
    return {
        "task": question.task,
        "problem": question.identity,
        "prompt": question.prompt,
        "tokens": tokens,
        "completion": completion,
    }
