"""recovery diagnose"""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from recovery.cli.options import ItemsOption, JsonFlag, ProbeRecipeOption, SetOption, labelled
from recovery.cli.output import (
    console,
    plain_table,
    print_json,
    printable,
    work_prints_to_stderr,
)
from recovery.cli.tables import print_table

_FIGURES = ("original", "swapped", "deficit", "95% interval")


def diagnose(
    original: Annotated[
        str, typer.Argument(metavar="ORIGINAL", help="The model before: a folder or a hub id.")
    ],
    swapped: Annotated[
        str, typer.Argument(metavar="SWAPPED", help="The model with the new tokenizer.")
    ],
    items: ItemsOption = None,
    recipe: ProbeRecipeOption = None,
    overrides: SetOption = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep both models' results here.")
    ] = None,
    text: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="Also compare bits per byte on this text. Repeatable."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Probe a model before and after a swap, and break down what it lost."""
    from recovery.diagnosis import comparison

    with work_prints_to_stderr():
        found = comparison.diagnose(
            original,
            swapped,
            items=items,
            recipe=recipe,
            overrides=overrides or (),
            out=out,
            text=labelled(text),
        )
    if as_json:
        print_json(found)
        return
    screen = console()
    for block in (_summary(found), _breakdowns(found), _mistakes(found)):
        screen.print(block, "", sep="\n")
    if found["endpoints"]:
        from evals.report import side_by_side

        print_table(side_by_side.table(found["endpoints"], ("original", "swapped")))
    screen.print(
        "Deficits are swapped minus original, in points. Intervals are over items, and are not "
        "corrected for their number. Splitting goes with format and task, so it shows where the "
        f"loss lies, not why.\n\n{found['caveat']}"
    )
    if out:
        screen.print(f"Results: {printable(str(out))}", soft_wrap=True)


def _summary(found: dict[str, Any]) -> str:
    from evals.stats.guards import FLOOR

    overall = found["overall"]
    low, high = overall["ci"]
    if high is not None and high < 0:
        reading = "The swapped model is behind."
    elif low is not None and low > 0:
        reading = "The swapped model is ahead."
    elif overall["original_accuracy"] < FLOOR:
        reading = "The original solves too few to show a loss. Lower problems.digits."
    else:
        reading = "This probe shows no clear difference; more --items would narrow the interval."
    lines = [
        f"{overall['items']:,} items, {overall['prompts']:,} prompts "
        f"({found['engine']}, {found['precision']})",
        f"original       {overall['original_accuracy']:.1%}",
        f"swapped        {overall['swapped_accuracy']:.1%}",
        f"deficit        {_points(overall['deficit'])} points (95%: {_interval(overall['ci'])})",
    ]
    if choice := overall["choice_deficit"]:
        lines.append(
            f"forced choice  {_points(choice['estimate'])} points (95%: {_interval(choice['ci'])})"
        )
    lines.append(reading)
    lines += [
        f"On {printable(name)}, bits per byte went from {bits['original']:.2f} to "
        f"{bits['swapped']:.2f} ({bits['gap']:+.2f})."
        for name, bits in found["bits_per_byte"].items()
    ]
    if not found["bits_per_byte"]:
        lines.append("Language was not measured; --text gives the gap in bits per byte.")
    return "\n".join(lines)


def _breakdowns(found: dict[str, Any]) -> Table:
    table = plain_table("", "items", *_FIGURES, right=("items", *_FIGURES))
    for name, parts in found["breakdowns"].items():
        table.add_row(name.replace("_", " "))
        for part in parts:
            level = printable(str(part["level"]))
            table.add_row(f"  {level}", f"{part['items']:,}", *_figures(part, "accuracy"))
    return table


def _mistakes(found: dict[str, Any]) -> Table | str:
    if not found["mistakes"]:
        return "Neither model made a mistake. Raise problems.digits."
    table = plain_table("mistake, of all prompts", *_FIGURES, right=_FIGURES)
    for part in found["mistakes"]:
        table.add_row(part["kind"].replace("_", " "), *_figures(part, "rate"))
    return table


def _figures(part: dict[str, Any], measure: str) -> list[str]:
    shares = (f"{part[f'{role}_{measure}']:.1%}" for role in ("original", "swapped"))
    return [*shares, _points(part["deficit"]), _interval(part["ci"])]


def _points(value: float) -> str:
    return f"{100 * value:+.1f}"


def _interval(ends: list[float | None]) -> str:
    low, high = ends
    return "unbounded" if low is None or high is None else f"{_points(low)} to {_points(high)}"
