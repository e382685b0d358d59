"""Writing a model folder whole or not at all, and never over a user's files."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from data_gen.errors import InputError
from recovery.model_folders import files


def check_empty(out: Path) -> None:
    if out.is_dir() and (entry := next(out.iterdir(), None)):
        raise InputError(f"{out} already holds {entry.name}. Give a missing or empty folder.")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give a missing or empty folder.")


@contextmanager
def all_or_nothing(out: Path) -> Iterator[Path]:
    """A draft folder whose files reach `out` only once all are written."""
    # An existing folder is kept, since it may be a mount point or somebody's working directory.
    exists = out.is_dir()
    draft = (out if exists else out.parent) / f".{out.name}.{uuid.uuid4().hex[:8]}.partial"
    try:
        draft.mkdir(parents=True)
        yield draft
        if not exists:
            draft.rename(out)
            return
        # Until the config arrives, nothing takes the folder for a model.
        for file in sorted(draft.iterdir(), key=lambda file: file.name == files.CONFIG):
            file.rename(out / file.name)
    except OSError as error:
        if error.errno is None:
            raise
        raise InputError(
            f"{out} could not be written ({error.strerror}). Give a writable folder with room."
        ) from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
