"""recovery doctor"""

from typing import Annotated

import typer

from recovery.cli.options import JsonFlag, OutOption, SetOption
from recovery.cli.output import console, plain_table, print_json, printable, work_prints_to_stderr


def doctor(
    recipe: Annotated[
        str | None, typer.Argument(metavar="[RECIPE]", help="The study to check and to measure.")
    ] = None,
    out: OutOption = None,
    overrides: SetOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Try every path that a study would take on this machine, with nothing downloaded."""
    from recovery.diagnosis import doctor as examination

    with work_prints_to_stderr():
        result = examination.doctor(recipe, out=out, overrides=overrides or ())
    if as_json:
        print_json(result)
    else:
        table = plain_table("Check", "Status", "Finding")
        for check in result["checks"]:
            table.add_row(check["name"], check["status"], printable(check["detail"]))
        console().print(table)
        lines = [f"{c['name']}: {printable(c['remedy'])}" for c in result["checks"] if c["remedy"]]
        lines.append(f"For a bug report, attach {printable(result['file'])}")
        console().print("\n".join(lines), soft_wrap=True)
    if not result["passed"]:
        raise typer.Exit(1)
