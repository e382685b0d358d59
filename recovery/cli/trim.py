"""recovery trim"""

from pathlib import Path
from typing import Annotated

import typer

from recovery.cli.options import JsonFlag
from recovery.cli.output import console, print_json, printable


def trim(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A finished run folder.")],
    as_json: JsonFlag = False,
) -> None:
    """Free disk: remove the post-trained weights, but for each method's best subject."""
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
