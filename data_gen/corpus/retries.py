"""Which failures are worth another try, and how long to wait for it."""

import errno
import logging
import socket
import time
from collections.abc import Sequence

from data_gen.base.credentials import redacted
from data_gen.base.errors import InputError, Unreachable
from data_gen.base.hub_errors import causes, http_status

# About four minutes in all, which outlasts a restarting proxy.
WAITS_SECONDS: Sequence[float] = (1, 2, 4, 8, 15, 30, 60, 120)

_ERRNOS = {errno.EIO, errno.ESTALE, errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH}
# By name, as the HTTP client under huggingface_hub and fsspec changes between versions.
_TRANSPORT_ERRORS = {"TransportError", "ClientConnectionError", "ClientPayloadError"}


def is_transient(error: BaseException) -> bool:
    for cause in causes(error):
        kinds = {kind.__name__ for kind in type(cause).__mro__}
        if isinstance(cause, InputError) or "OfflineModeIsEnabled" in kinds:
            return False
    for cause in causes(error):
        kinds = {kind.__name__ for kind in type(cause).__mro__}
        if status := http_status(cause):
            return status >= 500 or status in (408, 429)
        if (
            isinstance(cause, ConnectionError | TimeoutError | socket.gaierror)
            or getattr(cause, "errno", None) in _ERRNOS
            or kinds & _TRANSPORT_ERRORS
        ):
            return True
    return False


class Backoff:
    """Counts failures in a row. Progress starts the count again."""

    def __init__(self, what: str, *, patient: bool = True) -> None:
        self._what = what
        self._waits = WAITS_SECONDS if patient else WAITS_SECONDS[:1]
        self.failures = 0

    def wait(self, error: Exception) -> None:
        """Return when it is time to try again; raise if that is of no use."""
        if not is_transient(error):
            raise error
        if self.failures == len(self._waits):
            raise Unreachable(
                f"Cannot reach {self._what} after {self.failures + 1} tries: {error}. Check the "
                "connection and run the command again, or set `path` to a local copy."
            ) from error
        seconds = self._waits[self.failures]
        logging.getLogger(__name__).warning(
            "Reading %s failed (%s). Trying again in %g s.",
            self._what,
            redacted(str(error)),
            seconds,
        )
        self.failures += 1
        time.sleep(seconds)
