"""recovery doctor"""

from typing import Annotated

import typer

from recovery.cli.options import JsonFlag, OutOption, SetOption
from recovery.cli.output import console, plain_table, print_json, printable, work_prints_to_stderr


def doctor(
    recipe: Annotated[
        str | None,
        typer.Argument(
            metavar="[RECIPE]",
            help="The recipe of a study or a repair, whose speeds are then measured too. Without "
            "one, the machine is checked for any run.",
        ),
    ] = None,
    out: OutOption = None,
    overrides: SetOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Check that a study or a repair would work on this machine. Nothing is downloaded."""
    from recovery.diagnosis.doctor import doctor as examine

    with work_prints_to_stderr():
        result = examine(recipe, out=out, overrides=overrides or ())
    if as_json:
        print_json(result)
    else:
        table = plain_table("Check", "Status", "Finding")
        for check in result["checks"]:
            table.add_row(check["name"], check["status"], printable(check["detail"]))
        console().print(table)
        failed = [check for check in result["checks"] if check["remedy"]]
        lines = [f"{check['name']}: {printable(check['remedy'])}" for check in failed]
        lines.append(f"For a bug report, attach {printable(result['file'])}")
        console().print("\n".join(lines), soft_wrap=True)
    if not result["passed"]:
        raise typer.Exit(1)
