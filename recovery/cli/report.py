"""`recovery report`, and the summary that `recovery run` and `recovery repair` print too."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

import evals.report
from evals.report import phrases, readings
from evals.report.escapes import one_line
from recovery.cli.options import JsonFlag
from recovery.cli.output import console, print_json
from recovery.cli.tables import print_table

if TYPE_CHECKING:
    from evals.report.shapes import RepairReport, Report

_COLOURS = {"good": "green", "bad": "red", "warn": "yellow", "quiet": "default"}


def report(
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="DIR", help="The folder of a finished study or repair, or a bundle."
        ),
    ],
    as_json: JsonFlag = False,
    bundle: Annotated[
        Path | None,
        typer.Option(
            metavar="OUT",
            help="Also write this new folder to publish: the report, all that it was computed "
            "from, and figures for a paper, but no weights.",
        ),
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


def print_findings(report: Mapping[str, Any], folder: Path | None = None) -> None:
    """Sum up a study's or a repair's report. It holds no path, so `folder` says where it is."""
    if report.get("kind") == "repair":
        _print_repair(cast("RepairReport", report))
    else:
        _print_study(cast("Report", report))
    if folder is not None:
        where = one_line(str(folder / "report.html"))
        console().print(f"Report:  {where} (also .md and .json)", soft_wrap=True)


def _print_repair(report: "RepairReport") -> None:
    from evals.report import repair, side_by_side

    table = side_by_side.table(report["measures"], repair.MODELS)
    print_table(table)
    cautions = (f"Caution: {one}" for one in report["cautions"])
    for text in (table.note, "", report["headline"], *cautions):
        console().print(one_line(text))


def _print_study(report: "Report") -> None:
    from evals.report.sections.variants import variant_table
    from evals.report.summary import main_table

    out = console()
    out.width = min(out.width, 100)
    verdict = phrases.verdict(report)
    colour = _COLOURS[verdict.tone or "quiet"]
    answer = Text(one_line(report["headline"]))
    if report["note"]:
        answer.append(f"\n\nNote: {one_line(report['note'])}", "italic")
    title = Text(one_line(report["name"]), "bold")
    out.print(Panel(answer, title=title, title_align="left", border_style=colour))

    print_table(main_table(report))
    items = phrases.count(report["before"]["items"], "item")
    out.print(
        f" 95% intervals over {items}. Reference: {phrases.reference(report)}.\n", style="dim"
    )

    lines = Table.grid(padding=(0, 1))
    lines.add_column(no_wrap=True)
    lines.add_column(overflow="fold")
    reasons = one_line(phrases.sentences(report["reasons"]))
    lines.add_row("Verdict:", Text.assemble((verdict.text, f"bold {colour}"), f". {reasons}"))
    for heading, text in _remarks(report):
        lines.add_row(f"{heading}:", Text(one_line(text)))
    out.print(lines)
    if variants := report.get("variants"):
        print_table(variant_table(variants))
        out.print(one_line(variants["sentence"]))


def _remarks(report: "Report") -> Iterator[tuple[str, str]]:
    """Yield the heading and the text of each line that follows the verdict."""
    from evals.report.summary import contrast_sentences

    judged, has_deficit = readings.declared(report), readings.has_deficit(report)
    if has_deficit and len(judged) > 1:
        each = (f"{phrases.method_name(n)} {phrases.verdict(m).text}" for n, m in judged.items())
        yield "Methods", f"{', '.join(each)}."
    if has_deficit and report["loss"]["sentences"]:
        yield "Loss", " ".join(report["loss"]["sentences"])
    for sentence in contrast_sentences(report):
        yield "Pairs", sentence
    for worth in report["token_worth"]:
        # H51 is about this mix. The page also has the other.
        if worth["pretraining"] == "with_math":
            yield "Cost", phrases.sentences([worth["sentence"]])
    for name, method in report["methods"].items():
        # Where a guard decides or qualifies the verdict, the lines around it give its figures.
        fired = [
            f"{guard} ({phrases.GUARD_EFFECTS[found['effect']]})"
            for guard, found in method["guards"].items()
            if found["status"] == "fired"
        ]
        if fired:
            yield "Guards", f"{phrases.listed(fired)} fired for {phrases.label(report, name)}."
    for caution in report["cautions"]:
        yield "Caution", caution
