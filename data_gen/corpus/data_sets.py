"""Rows of a data set that `datasets` can load: a folder, or a hub id streamed from one commit."""

import errno
import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data_gen.base.errors import InputError
from data_gen.base.files import user_path
from data_gen.base.retries import is_transient
from data_gen.corpus.files import needed_columns, saved_splits
from data_gen.corpus.settings import Origin
from data_gen.hub.repository import COMMIT, DATA_SET_WAY_ROUND, Repository

# The hub client's own 5 MB would run on from each chunk of text into the columns that we skip.
_READ_AHEAD_BYTES = 65_536


def dataset_folder(origin: Origin) -> Path | None:
    """Return the folder that `dataset` names, or None if it is a hub id."""
    folder = user_path(origin.dataset) if origin.dataset else None
    return folder if folder and folder.is_dir() else None


def commit_of(origin: Origin) -> str:
    """Return the commit of a hub data set's `revision`. A full commit id needs no network."""
    if origin.revision and COMMIT.fullmatch(origin.revision):
        return origin.revision
    return Repository("dataset", str(origin.dataset)).commit(origin.revision)


@contextmanager
def _explained(repository: Repository) -> Iterator[None]:
    try:
        yield
    # `datasets` reports bad ids, configs, splits and files through a dozen unrelated classes.
    except Exception as error:
        if is_transient(error) or isinstance(error, MemoryError):
            raise
        reason = " ".join(str(error).split()) or type(error).__name__
        raise repository.refusal(error) or InputError(
            f"Cannot read {repository}: {reason.rstrip('.')}. "
            f"Check `dataset`, `config`, `split` and `revision`, or {DATA_SET_WAY_ROUND}."
        ) from None


@dataclass(frozen=True)
class DataSetPart:
    """One shard of a split."""

    repository: Repository
    split: str
    index: int
    stream: Any

    def __str__(self) -> str:
        return f"{self.repository.name}, split {self.split}, shard {self.index + 1}"

    def place(self, number: int) -> str:
        return f"{self}, row {number}"

    def rows(self, after: int) -> Iterator[tuple[int, dict[str, Any]]]:
        with _explained(self.repository):
            shard = self.stream.shard(self.stream.num_shards, self.index)
            for number, row in enumerate(shard, 1):
                if number > after:
                    yield number, row


def data_set_parts(
    origin: Origin, split: str, fields: Sequence[str], *, patient: bool
) -> list[DataSetPart]:
    """Return the shards of a split. Only the columns that hold the dotted `fields` are read."""
    import datasets
    from huggingface_hub.errors import OfflineModeIsEnabled

    folder = dataset_folder(origin)
    repository = Repository("dataset", str(folder or origin.dataset))
    commit = None if folder else commit_of(origin)
    saved = saved_splits(folder) if folder else {}

    def load_builder(**options: Any) -> Any:
        if saved:
            files = {name: [glob.escape(str(one)) for one in saved[name]] for name in saved}
            return datasets.load_dataset_builder("arrow", data_files=files)
        builder = datasets.load_dataset_builder(
            repository.name, origin.config, revision=commit, **options
        )
        # When the hub fails, `datasets` offers its last download, whatever the revision.
        if builder.name == "cache":
            reason = "the hub did not answer, and a cached copy may be another commit"
            raise ConnectionError(errno.EHOSTUNREACH, reason)
        return builder

    @_explained(repository)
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

    stream = repository.ask(open_stream, patient=patient)
    return [DataSetPart(repository, split, index, stream) for index in range(stream.num_shards)]
