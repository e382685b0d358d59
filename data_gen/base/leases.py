"""Locks that hold among machines: a cluster's file system may keep flock to one node."""

from pathlib import Path

from filelock import SoftFileLease, Timeout

# A lock whose heartbeat has stopped for this long is taken over. On one host a dead owner's is
# taken at once.
LEASE_SECONDS = 120.0


def lease(path: Path) -> SoftFileLease:
    """Return a lock that waits for its turn when it is entered as a context."""
    return SoftFileLease(path, lease_duration=LEASE_SECONDS)


class Leases:
    """Locks that are kept between tries, since a lease expires only under one observer's watch."""

    def __init__(self) -> None:
        self._leases: dict[Path, SoftFileLease] = {}

    def try_take(self, path: Path) -> SoftFileLease | None:
        """Return the lock on a path, now held, or None if anybody holds it already."""
        lock = self._leases.setdefault(path, lease(path))
        if lock.is_locked:
            return None
        try:
            lock.acquire(timeout=0.2)
        except Timeout:
            return None
        return lock
