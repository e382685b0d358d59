"""Rows of a `datasets` id, streamed from one commit."""

import glob
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from data_gen.base.errors import InputError
from data_gen.base.files import user_path
from data_gen.base.hub_errors import refusal
from data_gen.corpus.files import needed_columns, saved_splits
from data_gen.corpus.retries import Backoff, is_transient
from data_gen.corpus.settings import Origin

_Result = TypeVar("_Result")
# The hub client's own 5 MB would run on from each chunk of text into the columns that we skip.
_READ_AHEAD_BYTES = 65_536


def dataset_folder(origin: Origin) -> Path | None:
    """The folder that `dataset` names, if it is no hub id."""
    folder = user_path(origin.dataset) if origin.dataset else None
    return folder if folder and folder.is_dir() else None


def _explain(dataset: str, error: Exception) -> InputError:
    if refused := refusal(f"The data set {dataset}", error, "set `path` to a local copy"):
        return refused
    reason = " ".join(str(error).split()) or type(error).__name__
    return InputError(
        f"Cannot read the data set {dataset}: {reason.rstrip('.')}. "
        "Check `dataset`, `config`, `split` and `revision`, or set `path` to a local copy."
    )


@contextmanager
def _explained(dataset: str) -> Iterator[None]:
    try:
        yield
    # `datasets` reports bad ids, configs, splits and files through a dozen unrelated classes.
    except Exception as error:
        if is_transient(error) or isinstance(error, MemoryError | ImportError):
            raise
        raise _explain(dataset, error) from error


def _ask(dataset: str, question: Callable[[], _Result], *, patient: bool) -> _Result:
    backoff = Backoff(f"the data set {dataset}", patient=patient)
    while True:
        try:
            with _explained(dataset):
                return question()
        except Exception as error:
            backoff.wait(error)


def commit_of(dataset: str, revision: str | None, *, patient: bool) -> str:
    """The commit that a branch or tag points at. A full commit id needs no network."""
    if revision and re.fullmatch("[0-9a-f]{40}", revision):
        return revision
    from huggingface_hub import HfApi

    def look_up() -> str:
        return str(HfApi().dataset_info(dataset, revision=revision, timeout=30).sha)

    return _ask(dataset, look_up, patient=patient)


@dataclass(frozen=True)
class HubPart:
    """One shard of a split."""

    dataset: str
    split: str
    index: int
    stream: Any

    def __str__(self) -> str:
        return f"{self.dataset}, split {self.split}, shard {self.index + 1}"

    def place(self, number: int) -> str:
        return f"{self}, row {number}"

    def rows(self, after: int) -> Iterator[tuple[int, dict[str, Any]]]:
        with _explained(self.dataset):
            shard = self.stream.shard(self.stream.num_shards, self.index)
            for number, row in enumerate(shard, 1):
                if number > after:
                    yield number, row


def hub_parts(origin: Origin, split: str, fields: Sequence[str], *, patient: bool) -> list[HubPart]:
    import datasets
    from huggingface_hub.errors import OfflineModeIsEnabled

    folder = dataset_folder(origin)
    dataset = str(folder or origin.dataset)
    revision = None if folder else commit_of(dataset, origin.revision, patient=patient)

    saved = saved_splits(folder) if folder else {}

    def load_builder(**options: Any) -> Any:
        if saved:
            files = {name: [glob.escape(str(one)) for one in saved[name]] for name in saved}
            return datasets.load_dataset_builder("arrow", data_files=files)
        builder = datasets.load_dataset_builder(
            dataset, origin.config, revision=revision, **options
        )
        # When the hub fails, `datasets` offers its last download, whatever the revision.
        if builder.name == "cache":
            raise ConnectionError("the hub did not answer, and a cached copy may be another commit")
        return builder

    def open_stream() -> Any:
        if not folder and datasets.config.HF_HUB_OFFLINE:
            raise OfflineModeIsEnabled
        builder = load_builder()
        stream = builder.as_streaming_dataset(split)
        columns = needed_columns(fields, stream.column_names or [])
        if columns is None:
            return stream
        if builder.name != "parquet":
            return stream.select_columns(columns)
        # Unlike `select_columns`, this keeps the other columns from being downloaded.
        storage = {"hf": {"block_size": _READ_AHEAD_BYTES}}
        return load_builder(columns=columns, storage_options=storage).as_streaming_dataset(split)

    stream = _ask(dataset, open_stream, patient=patient)
    return [HubPart(dataset, split, index, stream) for index in range(stream.num_shards)]
