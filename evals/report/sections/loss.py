"""Where the loss lies, and where each method won it back."""

from evals.report import phrases
from evals.report.content.loss import by_column, worded_formats
from evals.report.document import Block, Paragraph, Row, Section, Table
from evals.report.phrases import difference
from evals.report.shapes import Report
from evals.stats.location import Column, LevelPart


def loss(report: Report) -> Section:
    found = report["loss"]
    blocks: list[Block] = [Paragraph(sentence) for sentence in found["sentences"]]
    if formats := found["formats"]:
        rows: list[Row] = [
            ["Symbolic format", difference(formats["symbolic"])],
            [f"Worded formats ({worded_formats(found)})", difference(formats["worded"])],
            ["Worded minus symbolic", difference(formats["reading"])],
        ]
        note = (
            "All formats ask the same items. They differ in their words, and may also differ "
            "in how numbers are written, so this does not say what causes a loss."
        )
        blocks.append(Table("Before post-training", ["Prompts", "Deficit, points"], rows, note))
    blocks += [_parts(report, column, parts) for column, parts in by_column(found).items()]
    return Section("loss", "Where the loss lies", blocks)


def _parts(report: Report, column: Column, parts: list[LevelPart]) -> Table:
    rows: list[Row] = [
        [
            one[column],
            difference(one["deficit_part"]),
            *map(difference, one["closed_part"].values()),
        ]
        for one in parts
    ]
    closed = [f"Closed by {phrases.marked_label(report, name)}" for name in report["methods"]]
    note = (
        "Each column adds up to the figure for the whole probe. These are descriptions, not tests: "
        "the intervals are not corrected for their number."
    )
    header = [column.capitalize(), "Deficit", *closed]
    return Table(f"Each {column}'s part, points", header, rows, note)
