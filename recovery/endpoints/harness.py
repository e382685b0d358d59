"""Tasks of lm-evaluation-harness. It gets our tokenizer, since AutoTokenizer can give other ids."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypedDict

from pydantic import Field, field_validator

from data_gen.base.errors import InputError, missing_extra
from data_gen.base.files import user_path
from data_gen.base.hashing import hash_value
from data_gen.base.references import found_in
from data_gen.base.settings import Count, distinct_list
from recovery.inference.loaded_model import LoadedModel
from recovery.scoring.endpoint import Endpoint
from recovery.stages.stage import Context
from recovery.tokens.vocabulary import Vocabulary

# A task is scored by the first of these metrics that it has, or else by its own first.
_USUAL = ("acc", "exact_match", "bits_per_byte")
_RIGHT_OR_WRONG = ("acc", "acc_norm", "acc_bytes", "exact_match")
# These ways of pooling are no mean over documents, and say nothing of a single one.
_OF_THE_WHOLE = ("f1_score", "matthews_corrcoef", "median", "bypass_agg")


class Document(TypedDict):
    """The harness reads its documents itself. Their hashes show that every model got the same."""

    task: str
    document: str


class Harness(Endpoint):
    """Tasks of lm-evaluation-harness. It needs `pip install 'tokenizer-recovery[harness]'`."""

    title = "lm-evaluation-harness"
    note = (
        "A score is the mean over documents, even where the harness would pool them, as for BLEU."
    )

    tasks: tuple[str, ...] = Field(min_length=1)
    """The names of tasks, groups or tags, as `lm-eval ls` lists them. Each task, and each of its
    filters, gets a row in the report. A task that runs the model's code is refused."""

    items: Count | None = Field(None, ge=2)
    """How many documents of each task are asked. None asks all of them."""

    shots: int | None = Field(None, ge=0, le=64)
    """How many solved examples stand before each question. None keeps each task's own number."""

    metric: str | None = None
    """The metric to report, which must give a score for each document. None takes the first that
    a task has of `acc`, `exact_match` and `bits_per_byte`, or else the task's own first."""

    include: Path | None = None
    """A folder of further task files. They can run code, so use only those that you trust. None
    leaves only the harness's own tasks."""

    batch_size: int = Field(8, ge=1)
    """How many of the harness's requests pass through the model at once."""

    _tasks = field_validator("tasks", mode="wrap")(distinct_list)

    def prepare(self) -> list[Document]:
        return self._documents(self._load())

    def score(self, model: LoadedModel, questions: Sequence[Document]) -> Iterator[dict[str, Any]]:
        tasks = self._load()
        if self._documents(tasks) != list(questions):
            raise InputError(
                "harness: a task's documents have changed since they were prepared. Delete the "
                "stage prompts.harness, and every model is scored again."
            )
        from lm_eval import simple_evaluate

        found = simple_evaluate(
            _for_harness(model, self.batch_size),
            tasks=list(tasks.values()),
            num_fewshot=self.shots,
            limit=self.items,
            bootstrap_iters=0,
            task_manager=self._manager(),
        )
        for name, task in tasks.items():
            yield from self._rows(name, task, found["samples"][name])

    def check(self, context: Context) -> None:
        self._load()

    def screened_texts(self, questions: Sequence[Document]) -> Iterator[str]:
        """Yield each prompt, and the longest field in it, which is the question without a frame."""
        for task in self._load().values():
            for _, document in task.doc_iterator(limit=self.items):
                # A task of perplexity has no prompt, and its target is the text.
                asked = task.doc_to_text(document) or task.doc_to_target(document)
                fields = found_in(dict(document), str)
                # Where the choices are the contexts, the prompt is the right one's number.
                prompt = asked if isinstance(asked, str) else max(fields, key=len, default="")
                yield prompt
                yield max((one for one in fields if one in prompt), key=len, default="")

    def _manager(self) -> Any:
        return _task_manager(str(user_path(self.include)) if self.include else None)

    def _load(self) -> dict[str, Any]:
        """Return the harness's tasks by name, and refuse any that cannot be scored in pairs."""
        if find_spec("lm_eval") is None:
            raise missing_extra("the section harness needs lm-evaluation-harness", "harness")
        manager = self._manager()
        if unknown := [name for name in self.tasks if name not in manager.all_tasks]:
            raise InputError(
                f"harness.tasks: there is no task {unknown[0]!r}. `lm-eval ls` lists them."
            )
        try:
            tasks = manager.load(list(self.tasks))["tasks"]
        except Exception as error:  # A task's file and its data set can fail in any way.
            raise InputError(f"harness.tasks: a task cannot be loaded: {error!r:.300}") from None
        for name, task in tasks.items():
            if getattr(task, "UNSAFE_CODE", False):
                raise InputError(f"harness.tasks: {name} would run code that the model writes.")
            self._metric(name, task)
        return tasks

    def _metric(self, name: str, task: Any) -> str:
        """Choose the metric that the task is scored by."""
        pools = task.aggregation()
        known = [key for key, pool in pools.items() if pool.__name__ not in _OF_THE_WHOLE]
        wanted = (*_USUAL, *known) if self.metric is None else (self.metric,)
        for metric in wanted:
            if metric in known:
                return metric
        raise InputError(
            f"harness: {name} has no metric {self.metric or ''} that scores single documents. "
            f"Its own that do: {', '.join(known) or 'none'}."
        )

    def _documents(self, tasks: dict[str, Any]) -> list[Document]:
        return [
            {"task": name, "document": hash_value(repr(document))[:16]}
            for name, task in tasks.items()
            for _, document in task.doc_iterator(limit=self.items)
        ]

    def _rows(
        self, name: str, task: Any, samples: list[dict[str, Any]]
    ) -> Iterator[dict[str, Any]]:
        """Turn the harness's samples of one task into rows of a result file."""
        metric = self._metric(name, task)
        pool = task.aggregation()[metric]
        has_several_filters = len({sample["filter"] for sample in samples}) > 1
        for sample in samples:
            if metric not in sample:
                continue
            item, score = f"{name}-{sample['doc_id']:06d}", float(pool([sample[metric]]))
            if not math.isfinite(score):
                raise InputError(f"harness: {metric} of {item} is {score}. Set harness.metric.")
            row = {
                "item": item,
                "format": f"{name} ({sample['filter']})" if has_several_filters else name,
                "metric": metric,
                "score": score,
                "lower_is_better": task.higher_is_better().get(metric) is False,
            }
            if metric == "bits_per_byte":
                # The sample holds the document's log-likelihood and its size in bytes.
                row["weight"] = sample[metric][1]
            if metric in _RIGHT_OR_WRONG and score in (0, 1):
                row["correct"] = bool(score)
            yield row


ENDPOINT = Harness


def _for_harness(model: LoadedModel, batch_size: int) -> Any:
    """Wrap the model and our own tokenizer in the harness's class for a model."""
    from lm_eval.models.huggingface import HFLM

    class ModelWithOneBos(HFLM):
        def loglikelihood_rolling(self, *arguments: Any, **options: Any) -> Any:
            """The harness puts BOS first itself, and would score the tokenizer's as a second."""
            self.add_bos_token: bool | None = False
            found = super().loglikelihood_rolling(*arguments, **options)
            self.add_bos_token = None
            return found

    vocabulary = Vocabulary.load(model.folder)
    return ModelWithOneBos(
        model.network,
        tokenizer=vocabulary.for_transformers(),
        batch_size=batch_size,
        prefix_token_id=vocabulary.eos_id if vocabulary.bos_id is None else vocabulary.bos_id,
    )


@cache
def _task_manager(include: str | None) -> Any:
    """Return the harness's index of tasks. Making one reads thousands of files."""
    from lm_eval.tasks import TaskManager

    return TaskManager(include_path=include)
