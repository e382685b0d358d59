"""recovery copy"""

from pathlib import Path
from typing import Annotated

import typer

from recovery.cli.options import JsonFlag
from recovery.cli.output import print_json, printable
from recovery.recipe import shipped


def copy(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME", help=f"The file to copy, one of: {', '.join(shipped.shipped_files())}."
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="Where to write the copy. No file is overwritten.")
    ],
    as_json: JsonFlag = False,
) -> None:
    """Copy out a shipped recipe, language pack or launch file, to edit it."""
    copied = shipped.copy(name, out)
    if as_json:
        print_json(copied)
    else:
        print(f"Wrote {printable(copied['path'])}")
