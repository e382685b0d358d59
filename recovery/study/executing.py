"""Carrying out one stage in this process: under its lock, in a .partial folder."""

import errno
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import SoftFileLease, Timeout

from data_gen.credentials import redacted
from data_gen.errors import InputError, StageFailed
from data_gen.files import read_json, write_json
from recovery.study.outputs import Outputs
from recovery.study.progress import Display
from recovery.study.stage import LOGS, Job, Stage
from recovery.training import ranks, stops
from recovery.training.run import WORK
from recovery.training.settings import Compute

# A lock whose heartbeat has stopped for this long is taken over. On one host a dead owner's is
# taken at once.
LEASE_SECONDS = 120.0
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


class Leases:
    """Locks that are kept between tries, since a lease expires only under one observer's watch."""

    def __init__(self) -> None:
        self._leases: dict[Path, SoftFileLease] = {}

    def try_take(self, path: Path) -> SoftFileLease | None:
        lease = self._leases.setdefault(path, SoftFileLease(path, lease_duration=LEASE_SECONDS))
        try:
            lease.acquire(timeout=0.2)
        except Timeout:
            return None
        return lease


class Executor:
    def __init__(self, outputs: Outputs, compute: Compute, display: Display) -> None:
        self.outputs, self.compute, self.display = outputs, compute, display
        self.leases = Leases()

    def try_stage(self, stage: Stage) -> bool:
        """Finish the stage, or return False because another job holds it."""
        folder = self.outputs.folder(stage.name)
        assert folder is not None
        lock = self.leases.try_take(lock_file(folder)) if ranks.is_main() else None
        if not ranks.from_main(lock is not None):
            return False
        try:
            if not ranks.from_main(self.outputs.is_finished(stage.name)):
                self._carry_out(stage, folder, lock)
        finally:
            if lock:
                lock.release()
        return True

    def _carry_out(self, stage: Stage, folder: Path, lock: SoftFileLease | None) -> None:
        if folder.exists():
            raise InputError(f"{folder} has lost its manifest. Delete it to run the stage again.")
        partial = partial_folder(folder)
        state = _State(stage.name, folder, self.display, lock)
        self.display.start(stage.name)
        seconds = None
        try:
            (partial / WORK).mkdir(parents=True, exist_ok=True)
            state.write()
            inputs = {key: self.outputs.path(source) for key, source in stage.inputs.items()}
            logs = self.outputs.root / LOGS
            job = Job(stage.name, inputs, partial, logs, self.compute, state.progress)
            stage.work(job, **self.outputs.pins.pinned(stage.settings))
            if ranks.is_main():
                state.check_lock()
                self.outputs.finish(stage.name, partial, state.seconds)
            ranks.barrier()
            seconds = state.seconds
        except Exception as error:
            failure = _explain(error, stage, partial)
            if not (lock and lock.compromise):
                with suppress(OSError):
                    state.write(failure=redacted(str(failure)), failure_kind=type(failure).__name__)
            if failure is error:
                raise
            raise failure from error
        finally:
            self.display.end(stage.name, seconds)


def _explain(error: Exception, stage: Stage, partial: Path) -> Exception:
    if isinstance(error, StageFailed):
        return StageFailed(f"{stage.name}: {error}")
    # torch and safetensors report a failed write in their own words, without its errno.
    is_full = (
        getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        or any(words in str(error) for words in ("No space left", "quota exceeded"))
        or shutil.disk_usage(partial.parent).free < 2**20
    )
    if is_full:
        return StageFailed(
            f"{stage.name}: the disk is full under {partial.parent}. Free some room."
        )
    if type(error).__name__ == "OutOfMemoryError":
        return StageFailed(
            f"{stage.name}: out of GPU memory. Lower compute.micro_batch_tokens, or set "
            "compute.activation_checkpointing=true."
        )
    return error


class _State:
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
