"""An endpoint, which is a further test of every model, and its two stages."""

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
    """A further test of every model, outside the verdict.

    A subclass gives its recipe keys as fields, and defines `prepare` and `score`.
    """

    # Raise the version when the same settings come to give other questions or scores.
    version: ClassVar[int] = 1
    # These are the heading and the note of its section in the report.
    title: ClassVar[str] = ""
    note: ClassVar[str] = ""

    def prepare(self) -> Sequence[Any]:
        """Return the questions, as anything that JSON can hold. Every model gets the same ones."""
        raise NotImplementedError

    def score(self, model: LoadedModel, questions: Sequence[Any]) -> Iterable[Mapping[str, Any]]:
        """Ask `model` the `questions` that `prepare` gave, and yield one row for each.

        A row has `item`, which names the question, and `correct`. Further columns are kept.
        """
        raise NotImplementedError

    # The rest is internal. Shipped endpoints override it, and each default is safe for a plug-in.

    def check(self, context: Context) -> None:
        """Refuse, before any training, what would otherwise fail after it."""

    def estimated_tokens(self) -> int:
        """Return roughly how many tokens it takes to score one model, for `plan`."""
        return 0

    def questions_depend_on(self) -> dict[str, Any]:
        """Return the values whose change makes `prepare` run again."""
        return {"endpoint": self}

    def scores_depend_on(self) -> dict[str, Any]:
        """Return the values whose change makes `score` run again, beside questions and model."""
        return {"endpoint": self}

    def screened_texts(self, questions: Sequence[Any]) -> Iterable[str]:
        """Return what no training text may quote. By default it is every text in the questions."""
        return found_in(questions, str)

    @property
    def screen(self) -> Screen | None:
        """If a data set is named here, all of it is screened in the place of `screened_texts`."""
        return None


def check_prompts_fit(
    context: Context, prompts: list[str], completion_bytes: int, what: str
) -> None:
    """Refuse prompts that leave no room for their completion in some model's context."""
    for vocabulary in context.arm_vocabularies().values():
        longest = max(len(ids) for ids in vocabulary.encode_batch(prompts))
        # A completion takes at most one token a byte.
        context.check_context(longest + completion_bytes, what)


def score_endpoint(
    endpoint: Endpoint, name: str, model: LoadedModel, questions: Sequence[Any], path: Path
) -> list[dict[str, Any]]:
    """Score the model, write its rows to `path`, and return them. `name` is their usual format."""
    rows = [{**row, "format": row.get("format", name)} for row in endpoint.score(model, questions)]
    write_results(rows, path)
    has_own_metric = bool(rows) and all("metric" in row and "score" in row for row in rows)
    if not has_own_metric:
        # Sorting the rows refuses now what the report could not read after the last model.
        read_results(path).keys  # noqa: B018
    return rows


@dataclass(frozen=True, kw_only=True)
class _EndpointStage(Stage):
    endpoint: Endpoint

    @property
    def full_version(self) -> int:
        return self.version + self.endpoint.version - 1

    def size(self, context: Context) -> Size:
        return Size(tokens=self.endpoint.estimated_tokens())


@dataclass(frozen=True, kw_only=True)
class Questions(_EndpointStage):
    """It writes the endpoint's questions, once for all models."""

    @property
    def settings(self) -> dict[str, Any]:
        return self.endpoint.questions_depend_on()

    def checks(self, context: Context) -> Iterator[Check]:
        yield partial(self.endpoint.check, context)

    def run(self, job: Job) -> None:
        if not (questions := list(self.endpoint.prepare())):
            raise InputError(
                f"{self.name}: the endpoint prepared no questions. Check its settings."
            )
        write_json(job.out / "questions.json", questions)


@dataclass(frozen=True, kw_only=True)
class Scores(_EndpointStage):
    """It puts the questions to one model. Its name begins with the endpoint's."""

    precision: Precision
    engine: Engine

    work = "probe"

    @property
    def settings(self) -> dict[str, Any]:
        own = {"precision": self.precision, "engine": self.engine}
        return own | self.endpoint.scores_depend_on()

    def run(self, job: Job) -> None:
        model = LoadedModel(
            job.inputs["model"], self.precision, self.engine, job.compute, job.progress
        )
        questions, name = read_json(job.inputs["prompts"]), self.name.partition(".")[0]
        score_endpoint(self.endpoint, name, model, questions, job.out / "results.jsonl")
