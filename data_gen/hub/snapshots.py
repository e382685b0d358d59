"""The files of a hub model at one commit, downloaded into the hub's cache or found there."""

import errno
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import constants, errors, snapshot_download, try_to_load_from_cache
from huggingface_hub.utils import tqdm, validate_repo_id

from data_gen.base.errors import InputError
from data_gen.base.files import write_atomically
from data_gen.hub.repository import COMMIT, Repository

_STORAGE_ERRNOS = {
    *(errno.ENOSPC, errno.EDQUOT, errno.EROFS),
    *(errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.EEXIST),
}


class _NoProgress(tqdm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs | {"disable": True})


@dataclass(frozen=True)
class Snapshot:
    repository: Repository
    commit: str
    # This says why the hub did not give the commit, where the cache did.
    hub_failure: InputError | None = None

    def download(self, patterns: Sequence[str], *, is_large: bool = False) -> Path:
        """Return the snapshot's folder, with those of its files that match the patterns.

        A download that `is_large` shows its progress, and waits for minutes if the hub falters.
        """

        def fetch() -> Path:
            try:
                folder = snapshot_download(
                    self.repository.name,
                    revision=self.commit,
                    allow_patterns=list(patterns),
                    local_files_only=self.hub_failure is not None,
                    tqdm_class=tqdm if is_large else _NoProgress,
                )
            except OSError as error:
                if self.hub_failure:
                    raise self.hub_failure from None
                if error.errno not in _STORAGE_ERRNOS:
                    raise
                raise InputError(
                    f"{self.repository.name} could not be stored in {constants.HF_HUB_CACHE} "
                    f"({os.strerror(error.errno)}). Set HF_HOME to a writable folder with room "
                    "for it."
                ) from None
            return Path(folder)

        return self.repository.ask(fetch, patient=is_large)


def find_snapshot(name: str, revision: str) -> Snapshot:
    """Return a model at a revision. If the hub cannot be asked, the cache may know the commit."""
    _check_id(name)
    repository = Repository("model", name)
    cache = Path(constants.HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
    reference = cache / "refs" / revision
    try:
        commit = repository.commit(revision)
    except InputError as failure:
        commit = reference.read_text().strip() if reference.is_file() else revision
        if COMMIT.fullmatch(commit) and (cache / "snapshots" / commit).is_dir():
            return Snapshot(repository, commit, failure)
        raise
    if revision != commit:
        _record_branch(reference, commit)
    return Snapshot(repository, commit)


def cached_file(name: str, file: str) -> Path | None:
    """Return a file of a model's main branch if it is in the cache, without asking the hub."""
    _check_id(name)
    found = try_to_load_from_cache(name, file)
    return Path(found) if isinstance(found, str) else None


def _record_branch(reference: Path, commit: str) -> None:
    """Note a branch's commit, which offline use needs and a download by commit leaves out."""
    # A read-only cache still serves what it holds.
    with suppress(OSError):
        if not reference.is_file() or reference.read_text() != commit:
            reference.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(reference, commit)


def _check_id(name: str) -> None:
    if "://" in name:
        raise InputError("A model is a folder or a hub id such as owner/name, not an address.")
    try:
        validate_repo_id(name)
        is_id = not name.endswith(".json")
    except errors.HFValidationError:
        is_id = False
    if not is_id:
        raise InputError(f"{name!r} does not exist, and is no hub id (owner/name). Check the path.")
