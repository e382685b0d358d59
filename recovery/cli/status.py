"""recovery status"""

from pathlib import Path
from typing import Annotated

import typer

from recovery.cli.options import JsonFlag
from recovery.cli.output import console, plain_table, print_json


def status(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")],
    as_json: JsonFlag = False,
) -> None:
    """Show how far a study has come."""
    from recovery.compute.progress import duration
    from recovery.running import status as study

    result = study.status(folder)
    if as_json:
        print_json(result)
        return
    table = plain_table("Stage", "State", "Time", "", right=["Time"])
    # A name is what --only takes, so it must stay in one piece.
    table.columns[0].no_wrap = True
    for stage in result["stages"]:
        seconds = "" if stage["seconds"] is None else duration(stage["seconds"])
        table.add_row(stage["name"], stage["state"], seconds, stage["detail"])
    done = sum(stage["state"] == "finished" for stage in result["stages"])
    console().print(table)
    console().print(f"{result['name']}: {done} of {len(result['stages'])} stages are finished.")
    if result["report"]:
        console().print(f"Report: {result['report']}", soft_wrap=True)
