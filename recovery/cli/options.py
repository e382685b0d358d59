"""The arguments and flags that several commands share."""

import glob
import re
from pathlib import Path
from typing import Annotated

import typer

from data_gen.base.errors import InputError


def count(text: str) -> int:
    """As in a recipe, so 3k and 3e3 will do."""
    from data_gen.base.settings import read_count

    try:
        return read_count(text)
    except ValueError as error:
        raise typer.BadParameter(f"{text!r}: {error}") from None


JsonFlag = Annotated[bool, typer.Option("--json", help="Write only JSON to standard output.")]
RecipeArgument = Annotated[
    str, typer.Argument(help="A YAML file, or a shipped recipe such as demo.", metavar="RECIPE")
]
OutOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The run folder.", show_default="runs/NAME")
]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a recipe key.")
]
ArmOption = Annotated[
    str | None, typer.Option(metavar="MODEL", help="Start from this existing checkpoint.")
]
ItemsOption = Annotated[
    int | None, typer.Option(metavar="N", parser=count, help="Probe items.", show_default="300")
]
ProbeRecipeOption = Annotated[
    str | None, typer.Option("--recipe", metavar="RECIPE", help="Use this study's probe.")
]


def labelled(texts: list[str] | None) -> dict[str, str]:
    """From FILE or LABEL=FILE. A file's own name may hold an equals sign too."""
    found: dict[str, str] = {}
    for text in texts or ():
        match = re.fullmatch(r"([\w -]+)=(.+)", text)
        is_labelled = match and not glob.glob(text) and not Path(text).exists()  # noqa: PTH207
        label, path = match.groups() if match and is_labelled else (text, text)
        if found.setdefault(label, path) != path:
            raise InputError(
                f"--text: two files are labelled {label}. Give their folder or a glob."
            )
    return found
