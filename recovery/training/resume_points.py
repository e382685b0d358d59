"""The checkpoints of TRL's trainers, as points from which a stopped run goes on.

A trainer writes a checkpoint in place, so a kill can leave half of one. Here a checkpoint counts
only once it has a marker, which is written last and also keeps the metrics up to that update.
"""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from data_gen.base.errors import StageFailed
from data_gen.base.files import flush_to_disk, write_atomically
from recovery.training.run import Metrics

_MARKER = "whole.json"
_PREFIX = "checkpoint-"


class _Marker(TypedDict):
    sharding: str
    rows: list[Metrics]


@dataclass(frozen=True)
class ResumePoints:
    # The trainer writes its checkpoints into this folder.
    work: Path
    # This says in words how the ranks share the work, as in "8 process(es) on ZeRO-2".
    sharding: str

    def last(self) -> Path | None:
        """Return the latest whole checkpoint, if there is one."""
        if not (whole := self._whole()):
            return None
        # Optimiser shards and random states belong to one way of sharing the work.
        if (saved := _read_marker(whole[-1])["sharding"]) != self.sharding:
            raise StageFailed(
                f"{whole[-1]} was saved by {saved}, and this is {self.sharding}. Resume as before, "
                f"or delete {self.work} to start this stage again."
            )
        return whole[-1]

    def mark_whole(self, update: int, metrics: list[Metrics]) -> None:
        """Let the checkpoint after this update count. Every rank must have finished writing it."""
        folder = self.work / f"{_PREFIX}{update}"
        flush_to_disk(folder.rglob("*"))
        marker = _Marker(sharding=self.sharding, rows=metrics)
        write_atomically(folder / _MARKER, json.dumps(marker))

    def keep_last(self, count: int) -> None:
        """Remove all checkpoints but so many of the latest whole ones."""
        for folder in set(self.work.glob(f"{_PREFIX}*")) - set(self._whole()[-count:]):
            # The marker goes first, so that a half-removed checkpoint does not count.
            (folder / _MARKER).unlink(missing_ok=True)
            shutil.rmtree(folder)

    def _whole(self) -> list[Path]:
        folders = [marker.parent for marker in self.work.glob(f"{_PREFIX}*/{_MARKER}")]
        return sorted(folders, key=lambda folder: int(folder.name.removeprefix(_PREFIX)))


def metrics_at(checkpoint: Path) -> list[Metrics]:
    """Return the metrics of every update up to a whole checkpoint."""
    return _read_marker(checkpoint)["rows"]


def _read_marker(checkpoint: Path) -> _Marker:
    return json.loads((checkpoint / _MARKER).read_text())
