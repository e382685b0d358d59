"""Standard output, for people or as JSON."""

import io
import json
import sys
from collections.abc import Collection
from contextlib import AbstractContextManager, redirect_stdout
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table


def print_json(result: Any) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


def write_utf_8() -> None:
    """Redirected output on Windows would be in a code page, which lacks signs such as U+2212."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def console() -> Console:
    """Return a console without markup, so that names and a model's output stay text."""
    return Console(markup=False, highlight=False, emoji=False)


def printable(text: str) -> str:
    """Escape the invisible characters, and the control characters that would drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def work_prints_to_stderr() -> AbstractContextManager[Any]:
    """Send prints to standard error, since some libraries' logs would spoil the JSON."""
    return redirect_stdout(sys.stderr)


def plain_table(*headers: str, right: Collection[str] = ()) -> Table:
    """Return an empty table without a frame. The columns named in `right` align to the right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for header in headers:
        table.add_column(header, justify="right" if header in right else "left", overflow="fold")
    return table
