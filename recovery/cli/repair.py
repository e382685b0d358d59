"""`recovery repair`."""

from pathlib import Path
from typing import Annotated

import typer

from recovery.cli.options import JsonFlag, SetOption, labelled
from recovery.cli.output import console, print_json, printable, work_prints_to_stderr
from recovery.cli.run import resumable


def repair(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="The model with the new tokenizer.")
    ],
    original: Annotated[
        str, typer.Option(metavar="MODEL", help="The model that it was made from.")
    ],
    text: Annotated[
        list[str], typer.Option(metavar="[LABEL=]PATH", help="Text in one language. Repeatable.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the model, report and stages.")],
    budget_tokens: Annotated[str, typer.Option(metavar="N", help="For all phases.")] = "200k",
    held_out: Annotated[
        list[str] | None,
        typer.Option(metavar="[LABEL=]PATH", help="Measure on this text instead. Repeatable."),
    ] = None,
    overrides: SetOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a swapped model back, and show it beside its original."""
    from recovery.cli.report import print_findings
    from recovery.repairs import command

    with resumable(), work_prints_to_stderr():
        report = command.repair(
            model,
            out,
            original=original,
            text=labelled(text),
            budget_tokens=budget_tokens,
            held_out=labelled(held_out),
            overrides=overrides or (),
        )
    if as_json:
        print_json(report)
        return
    print_findings(report, out)
    console().print(f"Model:   {printable(str(out / command.MODEL))}", soft_wrap=True)
