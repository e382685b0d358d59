"""Which failures of a network or a disk are worth another try, and how long to wait for it."""

import errno
import logging
import socket
import time
from collections.abc import Iterator, Sequence

from data_gen.base.errors import InputError, Unreachable

# They add up to about four minutes, which outlasts a restarting proxy.
WAITS_SECONDS: Sequence[float] = (1, 2, 4, 8, 15, 30, 60, 120)

_ERRNOS = {errno.EIO, errno.ESTALE, errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH}
# These go by name, since the HTTP client under huggingface_hub and fsspec changes between versions.
_TRANSPORT_ERRORS = {"TransportError", "ClientConnectionError", "ClientPayloadError"}


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error, and then those that it was raised from."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def http_status(error: BaseException) -> int | None:
    response = getattr(error, "response", error)
    status = getattr(response, "status_code", getattr(response, "status", None))
    return status if isinstance(status, int) and status >= 400 else None


def is_transient(error: BaseException) -> bool:
    for cause in causes(error):
        if isinstance(cause, InputError) or "OfflineModeIsEnabled" in _class_names(cause):
            return False
    for cause in causes(error):
        if status := http_status(cause):
            return status >= 500 or status in (408, 429)
        if (
            isinstance(cause, ConnectionError | TimeoutError | socket.gaierror)
            or getattr(cause, "errno", None) in _ERRNOS
            or _class_names(cause) & _TRANSPORT_ERRORS
        ):
            return True
    return False


def _class_names(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def reason_for(error: BaseException) -> str:
    """Name a failure without quoting the client, whose words may hold a token or a password."""
    for cause in causes(error):
        if status := http_status(cause):
            return f"HTTP {status}"
        if isinstance(cause, OSError) and cause.strerror:
            return cause.strerror
    return type(cause).__name__


def unreachable(what: str, reason: str, way_round: str) -> Unreachable:
    return Unreachable(
        f"Cannot reach {what} ({reason}). Check its name and the connection and run the command "
        f"again, or {way_round}."
    )


class Backoff:
    """Counts the failures in a row to read `what`, and waits longer after each.

    Work is `patient`, and waits for minutes. A check is not, and tries only once more.
    """

    def __init__(self, what: str, way_round: str, *, patient: bool) -> None:
        self._what, self._way_round = what, way_round
        self._waits = WAITS_SECONDS if patient else WAITS_SECONDS[:1]
        self._failures = 0

    def note_progress(self) -> None:
        self._failures = 0

    def wait(self, error: Exception) -> None:
        """Return when it is time to try again, or raise if that is of no use."""
        if not is_transient(error):
            raise error
        reason = reason_for(error)
        if self._failures == len(self._waits):
            raise unreachable(self._what, reason, self._way_round) from None
        seconds = self._waits[self._failures]
        logging.getLogger(__name__).warning(
            "Reading %s failed (%s). Trying again in %g s.", self._what, reason, seconds
        )
        self._failures += 1
        time.sleep(seconds)
