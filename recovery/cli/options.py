"""The arguments and flags that several commands share."""

import glob
import re
from pathlib import Path
from typing import Annotated

import typer

from data_gen.base.errors import InputError


def count(text: str) -> int:
    """Read a whole number as a recipe does, so that 3k and 3e3 will do."""
    from data_gen.base.settings import read_count

    try:
        return read_count(text)
    except ValueError as error:
        raise typer.BadParameter(f"{text!r}: {error}") from None


JsonFlag = Annotated[
    bool, typer.Option("--json", help="Write the result to standard output as JSON, and no more.")
]
RecipeArgument = Annotated[
    str,
    typer.Argument(
        metavar="RECIPE", help="A YAML file, or the name of a shipped recipe such as demo."
    ),
]
OutOption = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="The run folder, which holds all that is made from the recipe.",
        show_default="runs/NAME",
    ),
]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Give a recipe key another value, such as probe.items=600. It can be repeated.",
    ),
]
ArmOption = Annotated[
    str | None,
    typer.Option(
        metavar="MODEL",
        help="Use this folder or hub id as that model of the study, and do not make it.",
    ),
]
ItemsOption = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        parser=count,
        help="How many problems to ask. Each is asked in every format.",
        show_default="300",
    ),
]
ProbeRecipeOption = Annotated[
    str | None,
    typer.Option(
        "--recipe",
        metavar="RECIPE",
        help="Ask this recipe's problems in the place of the standard probe. It needs no base.",
    ),
]


def labelled(texts: list[str] | None) -> dict[str, str]:
    """Return the paths by label, from flags written as FILE or LABEL=FILE."""
    found: dict[str, str] = {}
    for text in texts or ():
        label, path = _label_and_path(text)
        if found.setdefault(label, path) != path:
            raise InputError(
                f"--text: two files are labelled {label}. Give their folder or a glob."
            )
    return found


def _label_and_path(text: str) -> tuple[str, str]:
    """A path without a label is its own label."""
    match = re.fullmatch(r"([\w -]+)=(.+)", text)
    # A file's own name may hold an equals sign too.
    if not match or glob.glob(text) or Path(text).exists():  # noqa: PTH207
        return text, text
    return match[1], match[2]
