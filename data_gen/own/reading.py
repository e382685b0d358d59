"""A file of questions and answers: each row's identity, and the rows that are refused."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from data_gen.base.errors import InputError
from data_gen.base.files import user_path
from data_gen.base.hashing import hash_value
from data_gen.base.tables import Table, TableFile
from data_gen.own.answers import Answer, read_answer
from data_gen.own.formulas import same_formula
from data_gen.problems import Split, split_of

_LABELS = ("task", "format")
_IDENTITY = "identity"
MAX_QUESTION_CHARACTERS = 100_000
_UNLABELLED = "own"
_FAULTS_SHOWN = 10
_NUMBER = re.compile(
    r"""\d{1,3}(?:[., ]\d{3}(?!\d))+(?:[.,]\d+)?
    | (?P<list>\d+(?:,\d+){2,})
    | \d+(?:[.,]\d+)?""",
    re.VERBOSE,
)
# Another wording spells these out: m2 as "square metres", and 5² or 5^2 as "5 squared".
_POWER = re.compile(
    r"""[⁰¹²³⁴-⁹]+
    | (?:\^|\*\*)[ ]*(?:\d+|\{\d+\})
    | (?<![^\W\d_])([kcdm]?m|ft|in|yd|s)[23](?!\d)""",
    re.VERBOSE,
)
_TOKEN = re.compile(r"\d+|[^\W\d]+|\S")
_FORMULA = re.compile(r"\$[^$]+\$")


@dataclass(frozen=True)
class OwnProblem:
    question: str
    answer: Answer
    task: str
    format: str
    # Such as "row 12".
    place: str
    # What the file's `identity` column says, if it has one.
    group: str | None = None

    @property
    def prompt(self) -> str:
        has_cue = self.question.endswith((":", "="))
        return self.question if has_cue else f"Q: {self.question}\nA:"

    @cached_property
    def wording(self) -> tuple[str, ...]:
        """The question, whatever its letter case, spacing and closing punctuation."""
        return tuple(_TOKEN.findall(self.question.casefold().rstrip("?.:= ")))

    @cached_property
    def identity(self) -> str:
        """The question's numbers and the answer, which survive rewording and translation.

        Two problems that share them by chance become one item, so only one of them is asked.
        """
        if self.group is not None:
            return f"own:{hash_value(self.group)[:20]}"
        text = unicodedata.normalize("NFKC", _POWER.sub(r"\1 ", self.question))
        found = _NUMBER.finditer(text)
        written = [n for one in found for n in (one[0].split(",") if one["list"] else [one[0]])]
        numbers = [re.sub(r"\D", "", number).strip("0") for number in written]
        words = [token for token in _TOKEN.findall(text.casefold()) if token.isalnum()]
        parts = (sorted(numbers or words), ["".join(v.split()) for v in self.answer.values])
        return f"own:{hashlib.sha256(ascii(parts).encode()).hexdigest()[:20]}"

    @property
    def split(self) -> Split:
        return split_of(self.identity)


def problem_file(path: str) -> Path:
    file = user_path(path)
    if not os.access(file, os.R_OK) or not file.is_file():
        raise InputError(
            f"problems.file: {path} is not a readable file. Give a CSV or JSON Lines file with "
            "the columns question and answer."
        )
    return file


def read_problems(path: str) -> list[OwnProblem]:
    """In an order of their own, so that sorting the file changes nothing."""
    table = TableFile(problem_file(path)).read(["question", "answer"], [*_LABELS, _IDENTITY])
    questions, answers = (table.labels(name).to_pylist() for name in ("question", "answer"))
    tasks, formats = (_labels(table, name) for name in _LABELS)
    groups = _labels(table, _IDENTITY) if table.has_values(_IDENTITY) else [None] * len(table)
    problems: dict[tuple[str, ...], OwnProblem] = {}
    labelled: dict[str, OwnProblem] = {}
    faults = []
    for index, row in enumerate(table.rows):
        place = f"{table.row_word} {row}"
        try:
            question, answer = _tidied(questions[index]), read_answer(answers[index])
            problem = OwnProblem(
                question, answer, tasks[index], formats[index], place, groups[index]
            )
            _check_new(problem, problems.get(problem.wording))
            _check_not_copied(problem)
            if problem.group is not None:
                _check_same_answer(problem, labelled.setdefault(problem.group, problem))
            problems[problem.wording] = problem
        except InputError as error:
            faults.append(f"{place}: {error}")
    refuse_rows(path, faults)
    return sorted(problems.values(), key=lambda problem: (problem.identity, problem.wording))


def refuse_rows(path: str, faults: Sequence[str]) -> None:
    """Several at once, since each fix is a trip to the editor."""
    if faults:
        rest = len(faults) - _FAULTS_SHOWN
        more = [f"and {rest:,} more"] if rest > 0 else []
        raise InputError(f"{path}, " + "\n  ".join([*faults[:_FAULTS_SHOWN], *more]))


def _labels(table: Table, name: str) -> list[str]:
    """In lower case, since result files match formats without it."""
    if not table.has_values(name):
        return [_UNLABELLED] * len(table)
    labels = (unicodedata.normalize("NFC", label) for label in table.labels(name).to_pylist())
    return [" ".join(label.lower().split()) for label in labels]


def _tidied(question: str) -> str:
    """Without blank lines, which separate the shots of a prompt."""
    if len(question) > MAX_QUESTION_CHARACTERS:
        raise InputError(f"the question is longer than {MAX_QUESTION_CHARACTERS:,} characters.")
    lines = unicodedata.normalize("NFC", question).split("\n")
    return "\n".join(line.rstrip() for line in lines if line.strip())


def _check_new(problem: OwnProblem, earlier: OwnProblem | None) -> None:
    if earlier is None:
        return
    if earlier.answer.values == problem.answer.values:
        raise InputError(f"the question repeats {earlier.place}. Remove one of them.")
    here, there = (one.answer.completion.strip() for one in (problem, earlier))
    raise InputError(
        f"the answer is {here!r}, but {earlier.place} answers the same question with {there!r}. "
        "Keep the right one."
    )


def _check_same_answer(problem: OwnProblem, first: OwnProblem) -> None:
    if problem.answer.values != first.answer.values:
        raise InputError(
            f"{first.place} has the same identity and another answer. Give one identity only to "
            "wordings of one problem."
        )


def _check_not_copied(problem: OwnProblem) -> None:
    if not problem.answer.is_formula:
        return
    formulas = _FORMULA.findall(problem.question) or [problem.question.rstrip(":= ")]
    # Among several formulas, picking the right one may be the task.
    if len(formulas) == 1 and same_formula(formulas[0], problem.answer.values[0]):
        raise InputError(
            "copying the question's formula would be graded right, as it has the answer's value "
            "and terms. Reword or remove the problem."
        )
