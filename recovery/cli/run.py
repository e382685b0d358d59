"""recovery run"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from recovery.cli.options import ArmOption, JsonFlag, OutOption, RecipeArgument, SetOption
from recovery.cli.output import print_json, work_prints_to_stderr
from recovery.compute.stops import Stopped


@contextmanager
def resumable() -> Iterator[None]:
    """Within this, a stop signal ends the command with the advice to resume."""
    try:
        yield
    except Stopped as stop:
        typer.echo(f"{stop}. Run the same command to resume.", err=True)
        raise typer.Exit(128 + stop.number) from None


def run(
    recipe: RecipeArgument,
    out: OutOption = None,
    overrides: SetOption = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="STAGE",
            help="Run only these stages, and write no report. Give a stage's name, its first "
            "parts, a pattern such as 'sft.*.0', or 'prepare'. Repeatable.",
        ),
    ] = None,
    subject: ArmOption = None,
    comparator: ArmOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Run or resume a study, and write its report."""
    from recovery.cli.report import print_findings
    from recovery.running import runner

    with resumable(), work_prints_to_stderr():
        report = runner.run(
            recipe,
            out=out,
            overrides=overrides or (),
            only=only,
            subject=subject,
            comparator=comparator,
        )
    if as_json:
        print_json(report)
    elif report is not None:
        print_findings(report, out or Path("runs", report["name"]))
