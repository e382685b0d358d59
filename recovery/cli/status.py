"""recovery status"""

from pathlib import Path
from typing import Annotated

import typer

from recovery.cli.options import JsonFlag
from recovery.cli.output import console, plain_table, print_json


def status(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The folder of a study or a repair.")
    ],
    as_json: JsonFlag = False,
) -> None:
    """Show how far a study or a repair has come, stage by stage."""
    from recovery.compute.progress import duration
    from recovery.running.status import status as read_status

    result = read_status(folder)
    if as_json:
        print_json(result)
        return
    table = plain_table("Stage", "State", "Time", "", right=["Time"])
    # A name is what --only takes, so it must stay in one piece.
    table.columns[0].no_wrap = True
    for stage in result["stages"]:
        seconds = "" if stage["seconds"] is None else duration(stage["seconds"])
        table.add_row(stage["name"], stage["state"], seconds, stage["detail"])
    states = [stage["state"] for stage in result["stages"]]
    console().print(table)
    console().print(
        f"{result['name']}: {states.count('finished')} of {len(states)} stages are finished."
    )
    if result["report"]:
        console().print(f"Report: {result['report']}", soft_wrap=True)
