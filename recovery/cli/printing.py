"""Standard output, for people or as JSON."""

import json
import sys
from contextlib import AbstractContextManager, redirect_stdout
from typing import Annotated, Any

import typer
from rich.console import Console

JsonFlag = Annotated[bool, typer.Option("--json", help="Write only JSON to standard output.")]


def print_json(result: Any) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


def console() -> Console:
    """Markup is off, so that names and model output stay text."""
    return Console(markup=False, highlight=False, emoji=False)


def work_prints_to_stderr() -> AbstractContextManager[Any]:
    """Some libraries print their logs, which would spoil the JSON."""
    return redirect_stdout(sys.stderr)
