"""Standard error carries only progress, so losing it must not end a study."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any, TextIO, cast


class _ForgivingStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            # Libraries that hold the stream itself would fail too, as would the flush at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
        return len(text)


@contextmanager
def forgiving_stderr() -> Iterator[None]:
    """While this lasts, drop what cannot be written to standard error, as after a lost terminal."""
    # If it is closed, the next file to be opened would take its number and get the libraries' logs.
    sys.stderr = sys.stderr or os.fdopen(os.open(os.devnull, os.O_WRONLY), "w", encoding="utf-8")
    with redirect_stderr(cast(TextIO, _ForgivingStream(sys.stderr))):
        yield
