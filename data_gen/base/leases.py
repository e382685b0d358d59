"""Locks that hold among machines: a cluster's file system may keep flock to one node."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from filelock import SoftFileLease, Timeout

# A lock whose heartbeat has stopped for this long is taken over. On one host a dead owner's is
# taken at once.
LEASE_SECONDS = 120.0


class _WaitingLease(SoftFileLease):
    def __enter__(self) -> Self:
        while True:
            _clear_if_abandoned(Path(self.lock_file))
            with suppress(Timeout):
                self.acquire(timeout=5)
                return self


def lease(path: Path) -> SoftFileLease:
    """Return a lock that waits for its turn when it is entered as a context."""
    return _WaitingLease(path, lease_duration=LEASE_SECONDS)


def _clear_if_abandoned(path: Path) -> None:
    """A job that is killed as it makes its lock leaves it empty, and such a lease never expires."""
    with suppress(OSError):
        stat = path.stat()
        if not stat.st_size and time.time() - stat.st_mtime > LEASE_SECONDS:
            # Only the job that makes this mark removes the file. Another would remove a new lock.
            path.with_name(f".{path.name}.cleared-{stat.st_mtime_ns}").touch(exist_ok=False)
            path.unlink()


class Leases:
    """Locks that are kept between tries, since a lease expires only under one observer's watch."""

    def __init__(self) -> None:
        self._leases: dict[Path, SoftFileLease] = {}

    def try_take(self, path: Path) -> SoftFileLease | None:
        """Return the lock on a path, now held, or None if anybody holds it already."""
        _clear_if_abandoned(path)
        lock = self._leases.setdefault(path, lease(path))
        if lock.is_locked:
            return None
        try:
            lock.acquire(timeout=0.2)
        except Timeout:
            return None
        return lock
