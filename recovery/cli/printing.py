"""Standard output, for people or as JSON."""

import json
import sys
from collections.abc import Collection
from contextlib import AbstractContextManager, redirect_stdout
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table

JsonFlag = Annotated[bool, typer.Option("--json", help="Write only JSON to standard output.")]


def print_json(result: Any) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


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
