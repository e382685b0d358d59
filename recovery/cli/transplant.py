"""`recovery transplant`."""

from pathlib import Path
from typing import Annotated

import typer

from data_gen.base.errors import InputError
from recovery.cli.options import JsonFlag
from recovery.cli.output import console, print_json, printable

_MEANINGS = {
    "copied": "the source has the same bytes",
    "special": "a special token, matched by role or name",
    "pieces": "the mean of the source's pieces",
    "focus": "a mixture of shared tokens that occur in like contexts",
    "omp": "a sum of shared tokens, fitted on the donor",
    "random": "drawn like the source's rows",
    "byte_twin": "repeats an ordinary token: the mean row",
    "mean": "the mean row",
}


def transplant(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A folder or a hub id.")],
    tokenizer: Annotated[str, typer.Option(help="A folder, a tokenizer.json or a hub id.")],
    out: Annotated[Path, typer.Option(help="A missing or empty folder for the new model.")],
    method: Annotated[
        str, typer.Option(help="fvt, focus, omp, or the baselines mean and random.")
    ] = "fvt",
    byte_twins: Annotated[
        str, typer.Option(help="mean or copy: the row of a byte token that repeats another token.")
    ] = "mean",
    seed: Annotated[int, typer.Option(help="For focus and random.")] = 0,
    text: Annotated[
        list[str] | None,
        typer.Option(help="For focus: a file, folder or glob of text to learn from."),
    ] = None,
    donor: Annotated[
        str | None, typer.Option(help="For omp: a model that was trained with the new tokenizer.")
    ] = None,
    anchors: Annotated[int, typer.Option(help="For omp: the most shared tokens in a row.")] = 64,
    as_json: JsonFlag = False,
) -> None:
    """Give a model another tokenizer."""
    from recovery.arms.transplant import swap

    if text and len(text) > 1:
        raise InputError("--text is given twice. Give one folder, or a glob in quotes.")
    summary = swap.transplant(
        model,
        tokenizer,
        out,
        method=method,
        byte_twins=byte_twins,
        seed=seed,
        text=text[0] if text else None,
        donor=donor,
        anchors=anchors,
    )
    if as_json:
        print_json(summary)
        return
    sizes = summary["source_vocabulary"], summary["target_vocabulary"]
    lines = [f"Wrote {out}: {sizes[0]:,} tokens became {sizes[1]:,}."]
    lines += [
        f"{count:>9,}  {route:<9}  {_MEANINGS[route]}"
        for route, count in summary["routes"].items()
        if count
    ]
    if bos := summary.get("restored_bos"):
        lines.append(f"The model was trained with BOS, so the tokenizer now prepends {bos}.")
    if chat := summary.get("chat"):
        added = f" Added: {', '.join(chat['added_tokens'])}." if chat["added_tokens"] else ""
        lines.append(f"The chat template is kept, and stops at {', '.join(chat['stops'])}.{added}")
    lines += [f"Warning: {warning}" for warning in summary["warnings"]]
    console().print("\n".join(map(printable, lines)), soft_wrap=True)
