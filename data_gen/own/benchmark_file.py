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

from data_gen.base.decoding import has_surrogate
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
_MGSM = re.compile(r'([^\t]+)\t"?(-?[0-9][0-9,.]*)"?\s*')
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}(,[0-9]{3})+")
_NUMBERS = re.compile(r"[-+−–]?[.,]?[0-9][-+−–0-9.,;'’\s]*")
# An answer of this form is matched as text.
_DATE_OR_RANGE = re.compile(r"[0-9]\s*[-−–]\s*[0-9]|^[0-9]{1,4}\.[0-9]{1,2}\.[0-9]+$")

# Each way to name a choice gives the name for its index and its text.
_NAMINGS: dict[str, Callable[[int, str], str]] = {
    "the choice's text": lambda _, choice: choice,
    "a letter": lambda index, _: chr(ord("A") + index),
    "a number from 0": lambda index, _: str(index),
    "a number from 1": lambda index, _: str(index + 1),
}


@dataclass(frozen=True)
class Question:
    # It reads like "row 12".
    place: str
    text: str
    # The answer stands as the model should write it.
    answer: str
    # The grader gets these, where the answer is numbers or a formula.
    values: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()


def read_benchmark(path: Path) -> list[Question]:
    """Return every row as a question, in the file's order."""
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
    """Apply `read` to every question, and refuse together all those that it refuses."""
    found, faults = [], []
    for question in questions:
        try:
            found.append(read(question))
        except InputError as error:
            faults.append(f"{question.place}: {error}")
    refuse_rows(str(path), faults)
    return found


def _mgsm(file: TableFile) -> list[Question]:
    """Read a file with no header and a tab before each answer. Any other gives no questions."""
    lines = [(row, line) for row, line in enumerate(file.lines(), start=1) if line.strip()]
    if not (lines and _MGSM.fullmatch(lines[0][1])):
        return []
    questions = []
    for row, line in lines:
        place, match = f"{file.source}, row {row}", _MGSM.fullmatch(line)
        if not match:
            raise InputError(f"{place}: unlike the first row, this is no question, tab and number.")
        if has_surrogate(line):
            raise InputError(f"{place} is not UTF-8 text. Save the file as UTF-8.")
        text, answer = match.groups()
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
    is_numeric = _NUMBERS.fullmatch(answer) and not _DATE_OR_RANGE.search(answer)
    if not (is_numeric or is_formula(answer)):
        return replace(question, answer=" ".join(answer.split()))
    read = read_answer(answer)
    return replace(question, answer=read.completion.strip(), values=read.values)


def _stored_choices(file: TableFile, table: Table) -> list[Any] | None:
    if listed := next((name for name in _LISTS if table.has_values(name)), None):
        return file.nested(table, listed)
    columns = max((list(filter(table.has_values, names)) for names in _COLUMNS), key=len)
    if len(columns) < 2:
        return None
    rows = [
        list(row) for row in zip(*(table.text(name).to_pylist() for name in columns), strict=True)
    ]
    # A question may have fewer choices than there are columns.
    for row in rows:
        while row and not row[-1].strip():
            row.pop()
    return rows


def _choices(stored: Any) -> tuple[str, ...]:
    if isinstance(stored, str):
        try:
            stored = ast.literal_eval(stored.strip())
        except (ValueError, SyntaxError, MemoryError, RecursionError):
            stored = None
    if isinstance(stored, dict):
        stored = stored.get("text")  # ARC stores them so.
    is_list = isinstance(stored, list) and all(isinstance(one, str | int | float) for one in stored)
    choices = tuple(" ".join(_tidy(str(one)).split()) for one in stored) if is_list else ()
    if len(choices) < 2 or not all(choices):
        raise InputError(
            'it needs two or more choices, none of them empty: a list such as ["yes", "no"] under '
            "choices, or columns A, B and so on."
        )
    return choices


def _with_right_choices(path: Path, questions: list[Question]) -> list[Question]:
    """Put each right choice in its answer's place. Exactly one way to name it must fit all rows."""
    readings = {naming: [_named_choice(one, naming) for one in questions] for naming in _NAMINGS}
    if not any(map(all, readings.values())) and any(readings["a letter"]):
        # ARC labels some questions' choices from 1.
        readings["a letter"] = [
            _named_choice(one, "a letter", "a number from 1") for one in questions
        ]
    fitting = {naming: tuple(found) for naming, found in readings.items() if all(found)}
    if len(set(fitting.values())) > 1:
        raise InputError(
            f"{path}: the answers could be {' or '.join(fitting)}. Write them as letters."
        )
    best = max(readings, key=lambda naming: sum(map(bool, readings[naming])))
    found, faults = [], []
    for question, choice in zip(questions, readings[best], strict=True):
        if choice:
            found.append(replace(question, answer=choice))
        else:
            faults.append(
                f"{question.place}: the answer {question.answer[:60]!r} names no choice. "
                f"Most rows give {best}."
            )
    refuse_rows(str(path), faults)
    return found


def _named_choice(question: Question, *namings: str) -> str | None:
    """Return the choice that the answer names. Letter case counts only to break a tie."""
    answer = " ".join(question.answer.split())
    named = [
        (_NAMINGS[naming](index, choice), choice)
        for naming in namings
        for index, choice in enumerate(question.choices)
    ]
    exact = [choice for name, choice in named if name == answer]
    alike = [choice for name, choice in named if name.casefold() == answer.casefold()]
    return next(iter(exact or alike), None)
