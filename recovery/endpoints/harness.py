"""Tasks of lm-evaluation-harness. It gets our tokenizer, since AutoTokenizer can give other ids."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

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

# The first of these that a task has counts, or else its own first.
_USUAL = ("acc", "exact_match", "bits_per_byte")
_RIGHT_OR_WRONG = ("acc", "acc_norm", "acc_bytes", "exact_match")
# These are no mean over documents, and say nothing of a single one.
_OF_THE_WHOLE = ("f1_score", "matthews_corrcoef", "median", "bypass_agg")


class Harness(Endpoint):
    title = "lm-evaluation-harness"
    note = (
        "A score is the mean over documents, even where the harness would pool them, as for BLEU."
    )

    tasks: tuple[str, ...] = Field(min_length=1)
    # Of each task. The default is all.
    items: Count | None = Field(None, ge=2)
    # The default is each task's own.
    shots: int | None = Field(None, ge=0, le=64)
    metric: str | None = None
    # A folder of further task files.
    include: Path | None = None
    batch_size: int = Field(8, ge=1)

    _tasks = field_validator("tasks", mode="wrap")(distinct_list)

    def _load(self) -> dict[str, Any]:
        if find_spec("lm_eval") is None:
            raise missing_extra("the section harness needs lm-evaluation-harness", "harness")
        manager = _manager(self.include and str(user_path(self.include)))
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
        known = [
            key for key, pool in task.aggregation().items() if pool.__name__ not in _OF_THE_WHOLE
        ]
        usual = [key for key in (*_USUAL, *known) if key in known and self.metric in (None, key)]
        if not usual:
            raise InputError(
                f"harness: {name} has no metric {self.metric or ''} that scores single documents. "
                f"Its own that do: {', '.join(known) or 'none'}."
            )
        return usual[0]

    def _questions(self, tasks: dict[str, Any]) -> list[dict[str, str]]:
        """The documents' hashes, so that every model is known to have got the same."""
        return [
            {"task": name, "document": hash_value(repr(document))[:16]}
            for name, task in tasks.items()
            for _, document in task.doc_iterator(limit=self.items)
        ]

    def prepare(self) -> list[dict[str, str]]:
        return self._questions(self._load())

    def screened_texts(self, questions: Sequence[Any]) -> Iterator[str]:
        """Each prompt, and the longest field within it, which is the question without its frame."""
        for task in self._load().values():
            for _, document in task.doc_iterator(limit=self.items):
                # A task of perplexity has no prompt, and its target is the text.
                asked = task.doc_to_text(document) or task.doc_to_target(document)
                fields = found_in(dict(document), str)
                # Where the choices are the contexts, the prompt is the right one's number.
                prompt = asked if isinstance(asked, str) else max(fields, key=len, default="")
                yield prompt
                yield max((one for one in fields if one in prompt), key=len, default="")

    def check(self, context: Context) -> None:
        self._load()

    def score(self, model: LoadedModel, questions: Sequence[Any]) -> Iterator[dict[str, Any]]:
        if self._questions(tasks := self._load()) != list(questions):
            raise InputError(
                "harness: a task's documents have changed since they were prepared. Delete the "
                "stage prompts.harness, and every model is scored again."
            )
        from lm_eval import simple_evaluate
        from lm_eval.models.huggingface import HFLM

        class Asked(HFLM):
            def loglikelihood_rolling(self, *arguments: Any, **options: Any) -> Any:
                """It puts BOS first itself, and would score the tokenizer's as a second one."""
                self.add_bos_token: bool | None = False
                found = super().loglikelihood_rolling(*arguments, **options)
                self.add_bos_token = None
                return found

        vocabulary = Vocabulary.load(model.folder)
        asked = Asked(
            model.network,
            tokenizer=vocabulary.for_transformers(),
            batch_size=self.batch_size,
            prefix_token_id=vocabulary.eos_id if vocabulary.bos_id is None else vocabulary.bos_id,
        )
        found = simple_evaluate(
            asked,
            tasks=list(tasks.values()),
            num_fewshot=self.shots,
            limit=self.items,
            bootstrap_iters=0,
            task_manager=_manager(self.include and str(user_path(self.include))),
        )
        for name, task in tasks.items():
            yield from self._rows(name, task, found["samples"][name])

    def _rows(
        self, name: str, task: Any, samples: list[dict[str, Any]]
    ) -> Iterator[dict[str, Any]]:
        metric, filters = self._metric(name, task), {one["filter"] for one in samples}
        pool, is_lower = task.aggregation()[metric], task.higher_is_better().get(metric) is False
        for sample in (one for one in samples if metric in one):
            part = name + f" ({sample['filter']})" * (len(filters) > 1)
            row = {"item": f"{name}-{sample['doc_id']:06d}", "format": part, "metric": metric}
            if not math.isfinite(value := float(pool([sample[metric]]))):
                raise InputError(
                    f"harness: {metric} of {row['item']} is {value}. Set harness.metric."
                )
            size = {"weight": sample[metric][1]} if metric == "bits_per_byte" else {}
            is_graded = metric in _RIGHT_OR_WRONG and value in (0, 1)
            graded = {"correct": bool(value)} if is_graded else {}
            yield row | {"score": value, "lower_is_better": is_lower} | size | graded


ENDPOINT = Harness


@cache
def _manager(include: str | None) -> Any:
    """Making one reads thousands of files."""
    from lm_eval.tasks import TaskManager

    return TaskManager(include_path=include)
