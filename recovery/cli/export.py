"""`recovery export`."""

from pathlib import Path
from typing import Annotated

import typer

from evals.report.escapes import one_line
from evals.report.phrases import percent
from recovery.cli.options import JsonFlag
from recovery.cli.output import console, plain_table, print_json


def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A finished run folder.")],
    out: Annotated[Path, typer.Option(help="A missing or empty folder for the model.")],
    method: Annotated[str | None, typer.Option(help="Only this method, such as sft.")] = None,
    seed: Annotated[int | None, typer.Option(help="Only this seed, counted from 0.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a study's best post-trained model as a plain folder with a model card."""
    from recovery.exports.folder import export as write_export

    found = write_export(folder, out, method=method, seed=seed)
    if as_json:
        print_json(found)
        return
    table = plain_table("Method", "Seed", "Accuracy", "", right=("Seed", "Accuracy"))
    for one in found["candidates"]:
        is_chosen = (one["method"], one["seed"]) == (found["method"], found["seed"])
        marks = ", ".join(["exported"] * is_chosen + ["invalid"] * (not one["valid"]))
        table.add_row(one_line(one["method"]), str(one["seed"]), percent(one["accuracy"]), marks)
    console().print(table)
    lines = [f"Wrote {out} as {found['model_type']}; its README.md is the model card."]
    lines += [f"Warning: {warning}" for warning in found["warnings"]]
    console().print("\n".join(map(one_line, lines)), soft_wrap=True)
