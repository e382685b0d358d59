"""The user's own benchmark files. Every row is asked, and none is trained on."""

import random
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self, TypedDict

from pydantic import Field, field_validator, model_validator

from data_gen.base.errors import InputError
from data_gen.base.files import user_path
from data_gen.base.settings import distinct_list
from data_gen.own.benchmark_file import Question, read_benchmark
from evals.grader import GRADER, first_line, grade
from evals.language_model import Request
from recovery.inference.loaded_model import LoadedModel
from recovery.scoring.endpoint import Endpoint, check_prompts_fit
from recovery.stages.stage import Context

_SLOT = "{question}"


class Asked(TypedDict):
    """A row of a file as it is put to a model."""

    item: str
    # This is the file's name, which the report shows.
    format: str
    prompt: str
    answer: str
    # The grader reads these, where the answer is numbers or a formula.
    values: Sequence[str]
    choices: Sequence[str]


class Benchmark(Endpoint):
    """Your own benchmark, of open questions or multiple choice."""

    title = "Your benchmark"
    note = "Of several choices, the one with the highest log-probability a byte counts."

    files: tuple[Path, ...] = Field(min_length=1)
    """The benchmark's file, or a list of them, as CSV, TSV, JSON Lines or Parquet. Each needs the
    columns `question` and `answer`, or MGSM's layout, and gets its own rows in the report."""

    shots: int = Field(2, ge=0, le=16)
    """How many other rows of the same file, with their answers, stand before each question."""

    prompt: str = f"Question: {_SLOT}\nAnswer:"
    """The wording around each question, which you can put in your language. It must hold
    `{question}` once, and must not end in a space."""

    completion_bytes: int = Field(64, ge=8, le=8192)
    """The most bytes that a model may write for an open question. An answer whose line is not
    finished by then is wrong."""

    _files = field_validator("files", mode="wrap")(distinct_list)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.prompt.count(_SLOT) != 1 or self.prompt[-1].isspace():
            raise ValueError(f"prompt must hold {_SLOT} once, and end without a space")
        if len({one.stem.casefold() for one in self.files}) < len(self.files):
            raise ValueError("two files have one name, by which the report would tell them apart")
        return self

    def prepare(self) -> list[Asked]:
        asked: list[Asked] = []
        for path in self.files:
            questions = read_benchmark(user_path(path))
            if len({one.text for one in questions}) <= self.shots:
                raise InputError(
                    f"{path} has too few rows for {self.shots} shots. Lower benchmark.shots."
                )
            for number, question in enumerate(questions):
                asked.append(
                    {
                        # Files may translate each other, so rows of one number are one item.
                        "item": f"{number:06d}",
                        "format": path.stem,
                        "prompt": self._prompt(question, questions, random.Random(number)),
                        "answer": question.answer,
                        "values": question.values,
                        "choices": question.choices,
                    }
                )
        return asked

    def _prompt(self, question: Question, others: list[Question], rng: random.Random) -> str:
        shots: dict[str, str] = {}
        while len(shots) < self.shots:
            if (other := rng.choice(others)).text != question.text:
                shots[other.text] = f"{self.prompt.replace(_SLOT, other.text)} {other.answer}\n\n"
        return "".join(shots.values()) + self.prompt.replace(_SLOT, question.text)

    def score(self, model: LoadedModel, questions: Sequence[Asked]) -> Iterator[dict[str, Any]]:
        yield from self._score_open(model, [one for one in questions if not one["choices"]])
        yield from _score_choices(model, [one for one in questions if one["choices"]])

    def _score_open(self, model: LoadedModel, questions: list[Asked]) -> Iterator[dict[str, Any]]:
        responses = model.complete([one["prompt"] for one in questions], self.completion_bytes)
        for question, response in zip(questions, responses, strict=True):
            text, cut_off = response.completion, response.cut_off
            if question["values"]:
                is_right = grade(text, question["values"], cut_off=cut_off).correct
            else:
                is_right = not cut_off and _plain(first_line(text)[0]) == _plain(question["answer"])
            yield _row(question, text, is_right)

    def check(self, context: Context) -> None:
        texts = [one["prompt"] + max(one["choices"], key=len, default="") for one in self.prepare()]
        what = "a prompt of the benchmark with its completion"
        check_prompts_fit(context, texts, self.completion_bytes, what)

    def questions_depend_on(self) -> dict[str, Any]:
        # A path counts only by its file's contents, but the questions carry its name too.
        return {"endpoint": self, "names": [one.stem for one in self.files]}

    def scores_depend_on(self) -> dict[str, Any]:
        return {"endpoint": self, "grader": GRADER}

    def screened_texts(self, questions: Sequence[Asked]) -> list[str]:
        """Return the bare questions. Training text would not quote them with our wording."""
        return [one.text for path in self.files for one in read_benchmark(user_path(path))]


ENDPOINT = Benchmark


def _score_choices(model: LoadedModel, questions: list[Asked]) -> Iterator[dict[str, Any]]:
    requests = [Request(one["prompt"], [f" {c}" for c in one["choices"]]) for one in questions]
    # Only the log-probabilities count, so the completion is as short as it can be.
    for question, response in zip(questions, model.respond(requests, 1), strict=True):
        by_byte = {
            choice: logprob / len(f" {choice}\n".encode())
            for choice, logprob in zip(question["choices"], response.logprobs, strict=True)
        }
        best = max(by_byte, key=by_byte.__getitem__)
        yield _row(question, best, best == question["answer"])


def _row(question: Asked, completion: str, is_right: bool) -> dict[str, Any]:
    return {
        "item": question["item"],
        "format": question["format"],
        "prompt": question["prompt"],
        "answer": question["answer"],
        "completion": completion,
        "correct": is_right,
    }


def _plain(text: str) -> str:
    """Drop what does not tell two answers apart: case, spacing and a full stop."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split()).rstrip(".")
