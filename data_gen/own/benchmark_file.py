"""A benchmark that is only ever asked: open questions, multiple choice, or MGSM's layout."""

import ast
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from data_gen.base.errors import InputError
from data_gen.base.tables import Table, TableFile
from data_gen.own.answers import read_answer
from data_gen.own.formulas import is_formula
from data_gen.own.reading import refuse_rows

# The first that has values counts. On the hub, MGSM's `answer` is a worked solution or nothing.
_ANSWERS = ("answer_number", "answerkey", "answer")
_LETTERS = tuple(ascii_uppercase[:10])
_LISTS = ("choices", "options")
_COLUMNS = [[f"{start}{letter}" for letter in _LETTERS] for start in ("", "option_", "choice_")]
_MGSM = re.compile(rb'([^\t]+)\t"?(-?[0-9][0-9,.]*)"?\s*')
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}(,[0-9]{3})+")
_NUMBERS = re.compile(r"[-+−–]?[.,]?[0-9][-+−–0-9.,;'’\s]*")
# Or a range. It is matched as text.
_DATE = re.compile(r"[0-9]\s*[-−–]\s*[0-9]|^[0-9]{1,4}\.[0-9]{1,2}\.[0-9]+$")


@dataclass(frozen=True)
class Question:
    # Such as "row 12".
    place: str
    text: str
    # As the model should write it.
    answer: str
    # For the grader, where the answer is numbers or a formula.
    values: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()


def read_benchmark(path: Path) -> list[Question]:
    """Every row, in the file's order."""
    file = TableFile(path)
    if questions := _mgsm(file):
        return _each(path, questions, _with_values)
    table = file.read(["question"], [*_ANSWERS, *_LISTS, *chain(*_COLUMNS)])
    if (column := next((name for name in _ANSWERS if table.has_values(name)), None)) is None:
        raise InputError(f"{path}: there is no column answer with values. Add one.")
    cells = (table.labels(name).to_pylist() for name in ("question", column))
    questions = [
        Question(f"{table.row_word} {row}", _tidy(text), _tidy(answer))
        for row, text, answer in zip(table.rows, *cells, strict=True)
    ]
    if (stored := _stored_choices(file, table)) is None:
        if all(one.answer.upper() in _LETTERS for one in questions):
            raise InputError(
                f"{path}: every answer is a letter, but there are no choices. Give a column "
                "choices, or columns A, B and so on."
            )
        return _each(path, questions, _with_values)
    given = dict(zip((one.place for one in questions), stored, strict=True))
    questions = _each(path, questions, lambda one: replace(one, choices=_choices(given[one.place])))
    return _with_right_choices(path, questions)


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def _each(
    path: Path, questions: list[Question], read: Callable[[Question], Question]
) -> list[Question]:
    found, faults = [], []
    for question in questions:
        try:
            found.append(read(question))
        except InputError as error:
            faults.append(f"{question.place}: {error}")
    refuse_rows(str(path), faults)
    return found


def _mgsm(file: TableFile) -> list[Question]:
    """No header, and a tab before each answer."""
    lines = [(row, line) for row, line in enumerate(file.lines(), start=1) if line.strip()]
    if not (lines and _MGSM.fullmatch(lines[0][1])):
        return []
    questions = []
    for row, line in lines:
        place, match = f"{file.source}, row {row}", _MGSM.fullmatch(line)
        if not match:
            raise InputError(f"{place}: unlike the first row, this is no question, tab and number.")
        try:
            text, answer = (cell.decode() for cell in match.groups())
        except UnicodeDecodeError:
            raise InputError(f"{place} is not UTF-8 text. Save the file as UTF-8.") from None
        if re.fullmatch(r'"([^"]|"")*"', text):
            text = text[1:-1].replace('""', '"')
        questions.append(Question(f"row {row}", _tidy(text), _without_thousands(answer)))
    return questions


def _without_thousands(answer: str) -> str:
    return answer.replace(",", "") if _THOUSANDS.fullmatch(answer) else answer


def _with_values(question: Question) -> Question:
    # GSM8K's worked solutions end in their result.
    _, is_worked, result = question.answer.rpartition("####")
    answer = _without_thousands(result.strip()) if is_worked else result
    if not ((_NUMBERS.fullmatch(answer) and not _DATE.search(answer)) or is_formula(answer)):
        return replace(question, answer=" ".join(answer.split()))
    read = read_answer(answer)
    return replace(question, answer=read.completion.strip(), values=read.values)


def _stored_choices(file: TableFile, table: Table) -> list[Any] | None:
    if listed := next((name for name in _LISTS if table.has_values(name)), None):
        return file.nested(table, listed)
    if not (letters := max((list(filter(table.has_values, one)) for one in _COLUMNS), key=len))[1:]:
        return None
    rows = zip(*(table.text(name).to_pylist() for name in letters), strict=True)
    # A question may have fewer choices than there are columns.
    return [
        list(row[: max((n for n, one in enumerate(row, 1) if one.strip()), default=0)])
        for row in rows
    ]


def _choices(stored: Any) -> tuple[str, ...]:
    if isinstance(stored, str):
        try:
            stored = ast.literal_eval(stored.strip())
        except (ValueError, SyntaxError, MemoryError, RecursionError):
            stored = None
    if isinstance(stored, dict):
        stored = stored.get("text")  # As in ARC.
    is_list = isinstance(stored, list) and all(isinstance(one, str | int | float) for one in stored)
    choices = tuple(" ".join(_tidy(str(one)).split()) for one in stored) if is_list else ()
    if len(choices) < 2 or not all(choices):
        raise InputError(
            'it needs two or more choices, none of them empty: a list such as ["yes", "no"] under '
            "choices, or columns A, B and so on."
        )
    return choices


def _with_right_choices(path: Path, questions: list[Question]) -> list[Question]:
    """One way of naming the right choice must fit every row, and no other may fit too."""
    namings: dict[str, Callable[[int, str], str]] = {
        "the choice's text": lambda _, choice: choice,
        "a letter": lambda number, _: chr(ord("A") + number),
        "a number from 0": lambda number, _: str(number),
        "a number from 1": lambda number, _: str(number + 1),
    }

    def right(question: Question, *names: str) -> str | None:
        answer = " ".join(question.answer.split())
        named = [(namings[n](*one), one[1]) for n in names for one in enumerate(question.choices)]
        exact = (choice for label, choice in named if label == answer)
        alike = (choice for label, choice in named if label.casefold() == answer.casefold())
        return next(exact, next(alike, None))

    readings = {name: [right(one, name) for one in questions] for name in namings}
    if not any(map(all, readings.values())) and any(readings["a letter"]):
        # ARC labels some questions' choices from 1.
        readings["a letter"] = [right(one, "a letter", "a number from 1") for one in questions]
    fitting = {name: tuple(found) for name, found in readings.items() if all(found)}
    if len(set(fitting.values())) > 1:
        raise InputError(
            f"{path}: the answers could be {' or '.join(fitting)}. Write them as letters."
        )
    best = max(readings, key=lambda name: sum(map(bool, readings[name])))
    pairs = list(zip(questions, readings[best], strict=True))
    fault = "{}: the answer {!r} names no choice. Most rows give " + f"{best}."
    refuse_rows(str(path), [fault.format(q.place, q.answer[:60]) for q, one in pairs if not one])
    return [replace(question, answer=one or "") for question, one in pairs]
