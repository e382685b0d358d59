"""The deficit by task, format, digits and carries."""

from functools import partial

from evals.report import phrases, summary
from evals.report.charts.accuracy import deficits
from evals.report.charts.marks import Mark, Series
from evals.report.charts.style import method_colour
from evals.report.document import Block, Chart, Group, Paragraph, Row, Section, Table
from evals.report.figures import GREY
from evals.report.shapes import Report, Stratum


def breakdowns(report: Report) -> Section:
    lead = (
        "The deficit on each part of the probe. These are descriptions, not tests: the intervals "
        "are not corrected for their number, and a small part says little."
    )
    if "carries" in report["breakdowns"]:
        lead += " Carries are those of sums and differences."
    charts: list[Block] = []
    tables: list[Block] = []
    for column, strata in report["breakdowns"].items():
        charts.append(_chart(report, column, strata))
        tables.append(
            Group([_table(report, column, strata)], f"Accuracies and deficits by {column}")
        )
    return Section("breakdowns", "Breakdowns", [Paragraph(lead), Group(charts), *tables])


def _table(report: Report, column: str, strata: list[Stratum]) -> Table:
    rows: list[Row] = []
    for stratum in strata:
        level = f"{stratum['level']} ({phrases.count(stratum['before']['items'], 'item')})"
        for position, (name, found) in enumerate(summary.stages(report, stratum)):
            rows.append([level if position == 0 else "", name, *phrases.stage(found)])
    return Table("", [column.capitalize(), "Stage", *phrases.STAGE], rows, words=2)


def _chart(report: Report, column: str, strata: list[Stratum]) -> Chart:
    colours = [GREY, *(method_colour(report, name) for name in report["methods"])]
    series = [
        Series(name, colour, [])
        for (name, _), colour in zip(summary.stages(report), colours, strict=True)
    ]
    for row, stratum in enumerate(strata):
        for position, (_, found) in enumerate(summary.stages(report, stratum)):
            # The stages share three quarters of their row's height.
            shift = 0.75 * ((position + 0.5) / len(series) - 0.5)
            series[position].marks.append(Mark(row + shift, found["deficit"], found["ci"]))
    draw = partial(deficits, levels=[str(stratum["level"]) for stratum in strata], series=series)
    height = 1.0 + (0.14 + 0.11 * len(series)) * len(strata)
    return Chart(f"by-{column}", f"By {column}", "", draw, height)
