"""Where a command may write: never over a user's files, and whole or not at all."""

import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from data_gen.base.errors import InputError
from data_gen.base.files import give_usual_mode


def nearest_existing(path: Path) -> Path:
    return next(one for one in (path, *path.resolve().parents) if one.exists() or one.is_symlink())


def check_free(out: Path, names: Iterable[str] | None = None) -> None:
    """Refuse a folder that holds one of `names`. Without them, it must be missing or empty."""
    if not (nearest := nearest_existing(out)).is_dir():
        raise InputError(f"{nearest} is a file, not a folder. Choose another place to write.")
    with writing(out):
        held = sorted(entry.name for entry in out.iterdir()) if out.is_dir() else []
    if names is None:
        taken, remedy = held, "Give a missing or empty folder"
    else:
        taken, remedy = [name for name in names if name in held], "Choose another folder"
    if taken:
        raise InputError(f"{out} already holds {taken[0]}. {remedy}.")


@contextmanager
def writing(out: Path) -> Iterator[None]:
    """Turn a full disk or a missing permission into a message about `out`."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise InputError(
            f"{out} cannot be written: {error.strerror}. Choose a place with room that you can "
            "write to."
        ) from None


@contextmanager
def all_or_nothing(out: Path, last: str) -> Iterator[Path]:
    """Yield a draft folder whose files reach `out` once all are written, `last` at the end."""
    # An existing folder is kept, since it may be a mount point or somebody's working directory.
    exists = out.is_dir()
    draft = (out if exists else out.parent) / f".{out.name}.{uuid.uuid4().hex[:8]}.partial"
    try:
        with writing(out):
            draft.mkdir(parents=True)
            yield draft
            give_usual_mode(draft)
            if not exists:
                draft.rename(out)
                return
            for file in sorted(draft.iterdir(), key=lambda file: file.name == last):
                file.rename(out / file.name)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
