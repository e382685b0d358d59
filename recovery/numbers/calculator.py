"""One problem's reference trace, and a trained calculator's attempt at it."""

from typing import Any, TypedDict, get_args

from data_gen.base.errors import InputError
from data_gen.base.files import PathText, user_path
from data_gen.numbers.questions import Question
from data_gen.numbers.traces import Calculation, Grammar, answer_of


class Trace(TypedDict):
    problem: str
    trace: str
    answer: str | None


class Solution(Trace):
    """A calculator's attempt. Its `answer` is None if it gave none."""

    expected: str
    correct: bool
    # It has the step's `number` and `name`, and what was `written` and `expected` there.
    first_wrong_step: dict[str, Any] | None


def trace(problem: str, *, grammar: Grammar = "split") -> Trace:
    """Return the steps that a calculator is taught to write for a problem, and its answer.

    `problem` is one operation on two whole numbers from -999 to 999, such as "842/37". `grammar`
    is "split" or "plain", as in a recipe's `encoding.grammar`.
    """
    if grammar not in get_args(Grammar):
        raise InputError(f"the grammar is {' or '.join(get_args(Grammar))}, not {grammar!r}.")
    calculation = Calculation.parse(problem)
    steps = calculation.trace(grammar)
    return Trace(problem=calculation.prompt, trace=steps, answer=answer_of(steps))


def solve(model: PathText, problem: str) -> Solution:
    """Ask a trained calculator a problem such as "842/37", and check each of its steps.

    `model` is the folder that `train` wrote, or the model's folder within it. In the result,
    `answer` is the model's own, or None if it gave none, and `expected` is the true one.
    """
    calculation, folder = Calculation.parse(problem), user_path(model)
    # These load torch, which `trace` does without.
    from recovery.numbers import folders
    from recovery.numbers.results import score_calculations

    if (folder / "calculator" / "model").is_dir():
        folder = folder / "calculator" / "model"
    if (name := folders.describe(folder).name) != "calculator":
        raise InputError(f"{folder} is a model of the encoding {name}. Give a calculator.")
    question = Question("", calculation.identity, calculation.prompt, ())
    (row,) = score_calculations(folders.load(folder), [question])
    return Solution(
        problem=calculation.prompt,
        trace=row["completion"],
        answer=None if row["given"] is None else str(row["given"]),
        expected=str(row["answer"]),
        correct=row["correct"],
        first_wrong_step=row["first_wrong_step"],
    )
