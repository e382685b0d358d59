"""The variants' one table and one plot: recovery against cost."""

from collections.abc import Iterator
from functools import partial

from evals.report import phrases
from evals.report.charts.marks import Mark, Series
from evals.report.charts.shares import recovery
from evals.report.charts.style import METHOD_COLOURS
from evals.report.content.variants import has_one_seed, label
from evals.report.document import Cell, Chart, Paragraph, Row, Section, Table
from evals.report.shapes import Report, VariantRow, Variants


def variants(report: Report) -> Iterator[Section]:
    if not (found := report.get("variants")):
        return
    series = []
    for position, row in enumerate(row for row in found["rows"] if row["tokens"]):
        # When the colours run out, they come round again with hollow marks.
        rounds, colour = divmod(position, len(METHOD_COLOURS))
        mark = Mark.of_share(row["tokens"], row["recovered_share"])
        series.append(Series(label(row), METHOD_COLOURS[colour], [mark], hollow=rounds % 2 == 1))
    chart = Chart(
        "variants",
        "Recovery against cost",
        "A variant without post-training is only in the table.",
        partial(recovery, series=series, reference=report["reference"]),
        3.4 + 0.15 * len(series),
    )
    yield Section(
        "variants", "Variants", [Paragraph(found["sentence"]), variant_table(found), chart]
    )


def variant_table(found: Variants) -> Table:
    rows: list[Row] = [
        [
            Cell(label(row), _marks(row)),
            Cell(
                phrases.tokens(row["tokens"]),
                phrases.duration(row["seconds"]) if row["tokens"] else "",
            ),
            phrases.percent(row["accuracy"]),
            phrases.difference(row["deficit"]),
            phrases.share(row["recovered_share"]),
        ]
        for row in found["rows"]
    ]
    note = (
        "A share is of the recipe's own deficit before post-training. Each interval is at "
        f"{phrases.percent(found['level'])}, so that a column's {len(rows)} hold together 95% of "
        "the time. The cost is that of one of the subject's runs. A row that names a fault or a "
        "guard, that has one seed, or whose comparator was not trained, cannot be the cheapest way."
    )
    return Table(
        "", ["Variant", "Tokens", "Subject", "Deficit, points", "Recovered share"], rows, note
    )


def _marks(row: VariantRow) -> str:
    marks = list(row["doubts"])
    if has_one_seed(row):
        marks.append(phrases.ONE_SEED)
    if row["wordings"] in ("probe", "both"):
        marks.append("trained on the probe's wordings")
    return ", ".join(marks).replace("_", " ")
