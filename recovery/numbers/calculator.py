"""One problem's reference trace, and a trained calculator's attempt at it."""

from typing import Any, get_args

from data_gen.base.errors import InputError
from data_gen.base.files import PathText, user_path
from data_gen.numbers.questions import Question
from data_gen.numbers.traces import Calculation, Grammar, answer_of


def trace(problem: str, *, grammar: Grammar = "split") -> dict[str, Any]:
    if grammar not in get_args(Grammar):
        raise InputError(f"the grammar is {' or '.join(get_args(Grammar))}, not {grammar!r}.")
    one = Calculation.parse(problem)
    steps = one.trace(grammar)
    return {"problem": one.prompt, "trace": steps, "answer": answer_of(steps)}


def solve(model: PathText, problem: str) -> dict[str, Any]:
    """`answer` is the model's own, or None if it gave none, and `expected` the true one."""
    one, folder = Calculation.parse(problem), user_path(model)
    from recovery.numbers import folders
    from recovery.numbers.results import score_calculations

    if (folder / "calculator" / "model").is_dir():
        folder = folder / "calculator" / "model"
    if (name := folders.describe(folder).name) != "calculator":
        raise InputError(f"{folder} is a model of the encoding {name}. Give a calculator.")
    (row,) = score_calculations(folders.load(folder), [Question("", one.identity, one.prompt, ())])
    return {
        "problem": one.prompt,
        "trace": row["completion"],
        "answer": row["given"],
        "expected": row["answer"],
        "correct": row["correct"],
        "first_wrong_step": row["first_wrong_step"],
    }
