"""A stage that is under way: its lock, its .partial folder, and what it last said of itself."""

import signal
import time
from pathlib import Path
from typing import Any

from filelock import SoftFileLease

from data_gen.base.errors import InputError, StageFailed
from data_gen.base.files import read_json, write_json
from data_gen.base.leases import LEASE_SECONDS
from recovery.compute import ranks, stops
from recovery.compute.progress import Display
from recovery.training.run import WORK

# A file of this name in the run folder stops every job, on every node, as a signal would.
STOP_FILE = "stop"


def partial_folder(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.partial")


def lock_file(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.lock")


def is_alive(folder: Path) -> bool:
    """Whether the stage's lock has a recent heartbeat. Only a hint: the lock itself decides."""
    try:
        return time.time() - lock_file(folder).stat().st_mtime < LEASE_SECONDS
    except FileNotFoundError:
        return False


def read_state(folder: Path) -> dict[str, Any]:
    """What an unfinished stage last said of itself: done, total, pace, seconds, any failure."""
    try:
        return read_json(partial_folder(folder) / WORK / "state.json")
    except InputError:
        return {}


class State:
    """A running stage's progress, on the display and in a file for `status`."""

    def __init__(
        self, name: str, folder: Path, display: Display, lock: SoftFileLease | None
    ) -> None:
        self.name, self.folder, self.display, self.lock = name, folder, display, lock
        # Interrupted attempts count towards the stage's cost.
        self.started = time.monotonic() - read_state(folder).get("seconds", 0)
        self.written_at = 0.0
        self.fields: dict[str, Any] = {}

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def progress(self, done: int, total: int) -> None:
        pace = self.display.update(self.name, done, total)
        if ranks.is_main() and time.monotonic() - self.written_at >= 1:
            self.check_lock()
            self.write(done=done, total=total, pace=str(pace))
            if (self.folder.parent.parent / STOP_FILE).exists():
                stops.ask(signal.SIGTERM)

    def write(self, **fields: Any) -> None:
        self.fields |= fields | {"seconds": self.seconds}
        write_json(partial_folder(self.folder) / WORK / "state.json", self.fields)
        self.written_at = time.monotonic()

    def check_lock(self) -> None:
        if self.lock and self.lock.compromise:
            raise StageFailed("another job took the stage over while this one was not responding")
