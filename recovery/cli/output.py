"""Standard output, for people or as JSON."""

import codecs
import io
import json
import sys
from collections.abc import Collection
from contextlib import AbstractContextManager, redirect_stdout
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

_LOOKALIKES = str.maketrans("−–×␣", "--x_")


def print_json(result: Any) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


def tolerate_narrow_encodings() -> None:
    """Redirected output on Windows is in a code page, which lacks signs such as U+2212."""

    def substitute(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeEncodeError)
        text = error.object[error.start : error.end].translate(_LOOKALIKES)
        return text.encode("ascii", "backslashreplace").decode(), error.end

    codecs.register_error("recovery", substitute)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="recovery")


def console() -> Console:
    """Markup is off, so that names and model output stay text."""
    return Console(markup=False, highlight=False, emoji=False)


def printable(text: str) -> str:
    """Control characters, which would drive the terminal, and invisible ones as their escapes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def work_prints_to_stderr() -> AbstractContextManager[Any]:
    """Some libraries print their logs, which would spoil the JSON."""
    return redirect_stdout(sys.stderr)


def plain_table(*headers: str, right: Collection[str] = ()) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for header in headers:
        table.add_column(header, justify="right" if header in right else "left", overflow="fold")
    return table
