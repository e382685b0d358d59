"""recovery trim"""

from pathlib import Path
from typing import Annotated

import typer

from recovery.cli.options import JsonFlag
from recovery.cli.output import console, print_json, printable


def trim(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The folder of a finished study or repair.")
    ],
    as_json: JsonFlag = False,
) -> None:
    """Free disk by removing trained weights. Pretrained models and each cure's best one stay."""
    from recovery.running import weights

    result = weights.trim(folder)
    if as_json:
        print_json(result)
        return
    lines = [
        f"Freed {result['freed_bytes'] / 1e9:,.2f} GB. Kept {result['kept_bytes'] / 1e9:,.2f} GB:",
        *(f"  {printable(name)}" for name in result["kept"]),
        "A stage that needs the other weights will make them again.",
    ]
    console().print("\n".join(lines), soft_wrap=True)
