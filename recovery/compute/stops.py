"""Ways in which a stage ends early while its last good state is kept."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

# SLURM warns of pre-emption with SIGUSR1, which Windows lacks.
_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)
]


class Stopped(KeyboardInterrupt):
    """A signal stopped the run. Like Ctrl-C, it passes through libraries' error handling."""

    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.number = number


@dataclass
class _Request:
    # This is the signal's number, and 0 while none has come.
    number: int = 0
    is_postponed: bool = False


# Signals belong to the process, so this does too.
_request = _Request()


@contextmanager
def handled() -> Iterator[None]:
    """Within this, a stop signal raises Stopped, unless it is postponed."""
    earlier = {}
    # Python lets only the main thread set a handler.
    if threading.current_thread() is threading.main_thread():
        for number in _SIGNALS:
            earlier[number] = signal.signal(number, lambda received, _: ask(received))
    try:
        yield
    finally:
        _request.number = 0
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextmanager
def postponed() -> Iterator[None]:
    """Within this, a signal is only noted, so that the work can reach a state worth keeping."""
    _request.is_postponed = True
    try:
        yield
    finally:
        _request.is_postponed = False


def ask(number: int) -> None:
    """Ask for a stop, as if the signal of this number had come."""
    _request.number = number
    if not _request.is_postponed:
        stop_if_asked()


def asked() -> int:
    """Return the number of the signal that has come, or 0."""
    return _request.number


def stop_if_asked() -> None:
    if _request.number:
        raise Stopped(_request.number)
