"""Going on with a number experiment that was stopped before its trainings were stages."""

from collections.abc import Iterable
from pathlib import Path

from evals.run_folder.schema import MANIFEST


def upgrade_unfinished_encodings(root: Path, unfinished: Iterable[str]) -> None:
    """Move each unfinished training to where its stage looks for it.

    Up to release 0.2.0, an encoding was trained in its final folder, with checkpoint.pt on top. A
    finished one needs no upgrade: it lacks only a manifest, which nothing reads.
    """
    for name in unfinished:
        folder = root / name
        if not folder.is_dir() or (folder / MANIFEST).is_file():
            continue
        if (checkpoint := folder / "checkpoint.pt").is_file():
            (folder / "work").mkdir(exist_ok=True)
            checkpoint.rename(folder / "work" / checkpoint.name)
        folder.rename(root / f"{name}.partial")
