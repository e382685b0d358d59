"""The variants' one table and one plot: recovery against cost."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle

from evals.report import charts, phrases
from evals.report.charts import METHOD_COLOURS, Mark, Series
from evals.report.document import Cell, Chart, Paragraph, Row, Section, Table
from evals.report.variants import has_one_seed, label


def variants(report: dict) -> Iterator[Section]:
    if not (found := report.get("variants")):
        return
    series = [
        Series(
            label(row),
            colour,
            [Mark.of_share(row["tokens"], row["recovered_share"])],
            bool(n // len(METHOD_COLOURS) % 2),
        )
        for n, (row, colour) in enumerate(
            zip((r for r in found["rows"] if r["tokens"]), cycle(METHOD_COLOURS))
        )
    ]
    chart = Chart(
        "variants",
        "Recovery against cost",
        "A variant without post-training is only in the table.",
        partial(charts.recovery, series=series, report=report),
        3.4 + 0.15 * len(series),
    )
    yield Section(
        "variants", "Variants", [Paragraph(found["sentence"]), variant_table(report), chart]
    )


def _marks(row: dict) -> str:
    marks = list(row["doubts"])
    if has_one_seed(row):
        marks.append(phrases.ONE_SEED)
    if row["wordings"] in ("probe", "both"):
        marks.append("trained on the probe's wordings")
    return ", ".join(marks).replace("_", " ")


def variant_table(report: dict) -> Table:
    found = report["variants"]
    rows: list[Row] = [
        [
            Cell(label(row), _marks(row)),
            Cell(
                phrases.tokens(row["tokens"]),
                phrases.duration(row["seconds"]) * bool(row["tokens"]),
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
