"""Argument parsing and printing. Commands import their work late, so that --help is quick."""

import re
import sys

import typer

from data_gen.base.errors import InputError, StageFailed
from recovery.cli.audit import audit
from recovery.cli.compare import OnePairEach, compare
from recovery.cli.copy import copy
from recovery.cli.diagnose import diagnose
from recovery.cli.doctor import doctor
from recovery.cli.export import export
from recovery.cli.extend import extend
from recovery.cli.numbers import numbers
from recovery.cli.output import write_utf_8
from recovery.cli.plan import plan
from recovery.cli.power import power
from recovery.cli.probe import probe
from recovery.cli.repair import repair
from recovery.cli.report import report
from recovery.cli.run import run
from recovery.cli.status import status
from recovery.cli.transplant import transplant
from recovery.cli.trim import trim
from recovery.compute.standard_error import forgiving_stderr

app = typer.Typer(
    help="Measure what a tokenizer swap costs in arithmetic, and how much post-training wins back.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(run)
app.command()(plan)
app.command()(doctor)
app.command()(copy)
app.command()(status)
app.command()(trim)
app.command()(report)
app.command()(export)
app.command()(audit)
app.command()(extend)
app.command()(transplant)
app.command()(repair)
app.command()(diagnose)
app.command()(probe)
app.command(cls=OnePairEach)(compare)
app.command(cls=OnePairEach)(power)
app.add_typer(numbers, name="numbers")


@forgiving_stderr()
def main() -> None:
    """Run the command. Bad input exits with 2 and a failed stage with 1, without a traceback."""
    write_utf_8()
    try:
        # Typer would take an empty path for the working folder.
        if any(re.fullmatch(r"(--[\w-]+=)?", argument) for argument in sys.argv[1:]):
            raise InputError("an argument is empty, as after an unset variable. Check the command.")
        app(prog_name="recovery")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except StageFailed as error:
        print(f"error: {error}\nFinished stages and checkpoints are kept.", file=sys.stderr)
        sys.exit(1)
