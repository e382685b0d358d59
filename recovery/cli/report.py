"""`recovery report`, and the summary that `recovery run` prints too."""

from pathlib import Path
from typing import Annotated

import typer

import evals.report
from evals.report import phrases
from evals.report.escapes import one_line
from recovery.cli.options import JsonFlag
from recovery.cli.output import console, print_json
from recovery.cli.tables import print_table

_COLOURS = {"good": "green", "bad": "red", "warn": "yellow", "quiet": "default"}


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder, or a bundle.")],
    as_json: JsonFlag = False,
    bundle: Annotated[
        Path | None,
        typer.Option(metavar="OUT", help="Also write a new folder to publish, without weights."),
    ] = None,
) -> None:
    """Rebuild a study's report.html, report.md and report.json."""
    found = evals.report.report(folder, bundle=bundle)
    if as_json:
        print_json(found)
        return
    print_findings(found, folder)
    if bundle is not None:
        console().print(f"Bundle: {one_line(str(bundle))}", soft_wrap=True)


def print_findings(report: dict, folder: Path | None = None) -> None:
    """`report` holds no path, so that it is the same anywhere; give `folder` to say where it is."""
    (_print_repair if report.get("kind") == "repair" else _print_study)(report)
    if folder is not None:
        where = one_line(str(folder / "report.html"))
        console().print(f"Report:  {where} (also .md and .json)", soft_wrap=True)


def _print_repair(report: dict) -> None:
    from evals.report import repair, side_by_side

    print_table(table := side_by_side.table(report["measures"], repair.MODELS))
    cautions = (f"Caution: {one}" for one in report["cautions"])
    for text in (table.note, "", report["headline"], *cautions):
        console().print(one_line(text))


def _print_study(report: dict) -> None:
    from rich.panel import Panel
    from rich.table import Table as Grid
    from rich.text import Text

    out = console()
    out.width = min(out.width, 100)
    verdict = phrases.verdict(report)
    colour = _COLOURS[verdict.tone or "quiet"]
    answer = Text(one_line(report["headline"]))
    if report["note"]:
        answer.append(f"\n\nNote: {one_line(report['note'])}", "italic")
    title = Text(one_line(report["name"]), "bold")
    out.print(Panel(answer, title=title, title_align="left", border_style=colour))

    print_table(phrases.summary(report))
    items = phrases.count(report["before"]["items"], "item")
    out.print(
        f" 95% intervals over {items}. Reference: {phrases.reference(report)}.\n", style="dim"
    )

    lines = Grid.grid(padding=(0, 1))
    lines.add_column(no_wrap=True)
    lines.add_column(overflow="fold")
    reasons = one_line(phrases.sentences(report["reasons"]))
    lines.add_row("Verdict:", Text.assemble((verdict.text, f"bold {colour}"), f". {reasons}"))
    if len(judged := phrases.declared(report)) > 1 and phrases.has_deficit(report):
        each = (f"{phrases.method_name(n)} {phrases.verdict(m).text}" for n, m in judged.items())
        lines.add_row("Methods:", Text(one_line(f"{', '.join(each)}.")))
    if phrases.has_deficit(report) and report["loss"]["sentences"]:
        lines.add_row("Loss:", Text(one_line(" ".join(report["loss"]["sentences"]))))
    for sentence in phrases.contrasts(report):
        lines.add_row("Pairs:", Text(one_line(sentence)))
    for worth in report["token_worth"]:
        # H51 is about this mix. The page also has the other.
        if worth["pretraining"] == "with_math":
            lines.add_row("Cost:", Text(one_line(phrases.sentences([worth["sentence"]]))))
    for name, method in report["methods"].items():
        # Where a guard decides or qualifies the verdict, the lines around it give its figures.
        fired = [
            f"{guard} ({phrases.GUARD_EFFECTS[found['effect']]})"
            for guard, found in method["guards"].items()
            if found["status"] == "fired"
        ]
        if fired:
            text = f"{phrases.listed(fired)} fired for {phrases.label(report, name)}."
            lines.add_row("Guards:", Text(one_line(text)))
    for caution in report["cautions"]:
        lines.add_row("Caution:", Text(one_line(caution)))
    out.print(lines)
    if variants := report.get("variants"):
        from evals.report.sections.variants import variant_table

        print_table(variant_table(report))
        out.print(one_line(variants["sentence"]))
