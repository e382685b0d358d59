"""The user's own benchmark files. Every row is asked, and none is trained on."""

import random
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from data_gen.base.errors import InputError
from data_gen.base.files import user_path
from data_gen.base.settings import distinct_list
from data_gen.own.benchmark_file import Question, read_benchmark
from evals.grader import GRADER, first_line, grade
from evals.language_model import Request
from recovery.inference.loaded_model import LoadedModel
from recovery.scoring.endpoint import Endpoint
from recovery.stages.stage import Context

_SLOT = "{question}"


class Benchmark(Endpoint):
    title = "Your benchmark"
    note = "Of several choices, the one with the highest log-probability a byte counts."

    files: tuple[Path, ...] = Field(min_length=1)
    shots: int = Field(2, ge=0, le=16)
    prompt: str = f"Question: {_SLOT}\nAnswer:"
    completion_bytes: int = Field(64, ge=8, le=8192)

    _files = field_validator("files", mode="wrap")(distinct_list)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.prompt.count(_SLOT) != 1 or self.prompt[-1].isspace():
            raise ValueError(f"prompt must hold {_SLOT} once, and end without a space")
        if len({one.stem.casefold() for one in self.files}) < len(self.files):
            raise ValueError("two files have one name, by which the report would tell them apart")
        return self

    @property
    def preparing(self) -> dict[str, Any]:
        return {"endpoint": self, "names": [one.stem for one in self.files]}

    def prepare(self) -> list[dict[str, Any]]:
        """Files may be translations of each other, so rows of one number are one item."""
        asked = []
        for path in self.files:
            questions = read_benchmark(user_path(path))
            if len({one.text for one in questions}) <= self.shots:
                raise InputError(
                    f"{path} has too few rows for {self.shots} shots. Lower benchmark.shots."
                )
            for number, question in enumerate(questions):
                asked.append(
                    {
                        "item": f"{number:06d}",
                        "format": path.stem,
                        "prompt": self._prompt(question, questions, random.Random(number)),
                        "answer": question.answer,
                        "values": question.values,
                        "choices": question.choices,
                    }
                )
        return asked

    def screened_texts(self, questions: Sequence[Any]) -> list[str]:
        return [one.text for path in self.files for one in read_benchmark(user_path(path))]

    @property
    def scoring(self) -> dict[str, Any]:
        return {"endpoint": self, "grader": GRADER}

    def _prompt(self, question: Question, others: list[Question], rng: random.Random) -> str:
        shots: dict[str, str] = {}
        while len(shots) < self.shots:
            if (other := rng.choice(others)).text != question.text:
                shots[other.text] = f"{self.prompt.replace(_SLOT, other.text)} {other.answer}\n\n"
        return "".join(shots.values()) + self.prompt.replace(_SLOT, question.text)

    def score(self, model: LoadedModel, questions: Sequence[Any]) -> Iterator[dict[str, Any]]:
        written, chosen = (
            [q for q in questions if bool(q["choices"]) == has] for has in (False, True)
        )
        responses = model.complete([one["prompt"] for one in written], self.completion_bytes)
        for question, response in zip(written, responses, strict=True):
            text, cut_off = response.completion, response.cut_off
            if question["values"]:
                is_right = grade(text, question["values"], cut_off=cut_off).correct
            else:
                is_right = not cut_off and _plain(first_line(text)[0]) == _plain(question["answer"])
            yield _row(question, text, is_right)
        requests = [Request(q["prompt"], [f" {one}" for one in q["choices"]]) for q in chosen]
        for question, response in zip(chosen, model.respond(requests, 1), strict=True):
            logprobs = dict(zip(question["choices"], response.logprobs, strict=True))
            best = max(logprobs, key=lambda one: logprobs[one] / len(f" {one}\n".encode()))
            yield _row(question, best, best == question["answer"])

    def check(self, context: Context) -> None:
        texts = [q["prompt"] + max(q["choices"], key=len, default="") for q in self.prepare()]
        for vocabulary in context.arm_vocabularies().values():
            longest = max(map(len, vocabulary.encode_batch(texts))) + self.completion_bytes
            context.check_context(longest, "a prompt of the benchmark with its completion")


ENDPOINT = Benchmark


def _row(question: dict[str, Any], completion: str, is_right: bool) -> dict[str, Any]:
    shown = {key: question[key] for key in ("item", "format", "prompt", "answer")}
    return shown | {"completion": completion, "correct": is_right}


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split()).rstrip(".")
