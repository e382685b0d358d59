"""A further test of every model in a study, and its two stages."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from data_gen.base.errors import InputError
from data_gen.base.files import read_json, write_json
from data_gen.base.references import found_in
from data_gen.base.settings import Settings
from data_gen.corpus.settings import Screen
from evals.probe import write_results
from evals.results import read_results
from recovery.inference.loaded_model import LoadedModel
from recovery.stages.stage import Check, Context, Job, Size, Stage
from recovery.training.settings import Engine, Precision


class Endpoint(Settings):
    """A further test of every model, outside the verdict. Its fields are its recipe keys."""

    # Raise it when the same settings come to give other questions or scores.
    version: ClassVar[int] = 1
    # The heading and the note of its section in the report.
    title: ClassVar[str] = ""
    note: ClassVar[str] = ""

    def prepare(self) -> Sequence[Any]:
        """The questions, as anything that JSON can hold. Every model is asked the same ones."""
        raise NotImplementedError

    def score(self, model: LoadedModel, questions: Sequence[Any]) -> Iterable[Mapping[str, Any]]:
        """One row a question, with `item` (its name) and `correct`, and any more to keep."""
        raise NotImplementedError

    # What follows is for shipped endpoints.

    @property
    def screen(self) -> Screen | None:
        """A data set that is screened out of training whole, in the place of the questions."""
        return None

    def screened_texts(self, questions: Sequence[Any]) -> Iterable[str]:
        """What no training text may quote. By default, every text within the questions."""
        return found_in(questions, str)

    @property
    def preparing(self) -> dict[str, Any]:
        """The settings that the questions depend on."""
        return {"endpoint": self}

    @property
    def scoring(self) -> dict[str, Any]:
        return {"endpoint": self}

    def check(self, context: Context) -> None:
        """Refuse what would fail after training."""

    @property
    def tokens(self) -> int:
        """Roughly what scoring one model reads."""
        return 0


@dataclass(frozen=True, kw_only=True)
class _OfEndpoint(Stage):
    endpoint: Endpoint

    @property
    def full_version(self) -> int:
        return self.version + self.endpoint.version - 1

    def size(self, context: Context) -> Size:
        return Size(tokens=self.endpoint.tokens)


@dataclass(frozen=True, kw_only=True)
class Questions(_OfEndpoint):
    @property
    def settings(self) -> dict[str, Any]:
        return self.endpoint.preparing

    def checks(self, context: Context) -> Iterator[Check]:
        yield partial(self.endpoint.check, context)

    def run(self, job: Job) -> None:
        if not (questions := list(self.endpoint.prepare())):
            raise InputError(
                f"{self.name}: the endpoint prepared no questions. Check its settings."
            )
        write_json(job.out / "questions.json", questions)


@dataclass(frozen=True, kw_only=True)
class Scores(_OfEndpoint):
    precision: Precision
    engine: Engine

    work = "probe"

    @property
    def settings(self) -> dict[str, Any]:
        return {"precision": self.precision, "engine": self.engine} | self.endpoint.scoring

    def run(self, job: Job) -> None:
        model = LoadedModel(
            job.inputs["model"], self.precision, self.engine, job.compute, job.progress
        )
        questions, name = read_json(job.inputs["prompts"]), self.name.partition(".")[0]
        score_endpoint(self.endpoint, name, model, questions, job.out / "results.jsonl")


def score_endpoint(
    endpoint: Endpoint, name: str, model: LoadedModel, questions: Sequence[Any], path: Path
) -> list[dict[str, Any]]:
    rows = [{**row, "format": row.get("format", name)} for row in endpoint.score(model, questions)]
    write_results(rows, path)
    # What the report could not read is refused now, and not after the last model.
    if not rows or any("metric" not in row or "score" not in row for row in rows):
        read_results(path).keys  # noqa: B018
    return rows
