"""A section for each further endpoint."""

from collections.abc import Iterator

from evals.report import phrases, summary
from evals.report.document import Block, Cell, Paragraph, Row, Section, Table
from evals.report.shapes import EndpointPart, GradedEndpoint, Report
from evals.report.side_by_side import change, score


def endpoints(report: Report) -> Iterator[Section]:
    for name, found in report["endpoints"].items():
        lead = Paragraph(f"A secondary endpoint, outside the verdict. {found['note']}".strip())
        blocks: list[Block] = [lead]
        if "before" in found:
            blocks.append(_overall(report, found))
        if found["parts"]:
            blocks.append(_parts(report, found["parts"]))
        yield Section(f"endpoint-{name}", found["title"], blocks)


def _overall(report: Report, found: GradedEndpoint) -> Table:
    rows: list[Row] = [[at, *phrases.stage(one)] for at, one in summary.stages(report, found)]
    others = ", ".join(
        f"{model.replace('_', ' ')} {phrases.percent(value)}"
        for model, value in found["other_models"].items()
    )
    size = phrases.count(found["before"]["items"], "problem")
    return Table(size, ["Stage", *phrases.STAGE], rows, f"Also: {others}." if others else "")


def _parts(report: Report, parts: list[EndpointPart]) -> Table:
    rows: list[Row] = []
    for part in parts:
        after = {f"After {phrases.label(report, m)}": one for m, one in part["methods"].items()}
        unit = f"{part['unit']}, lower is better" if part["lower_is_better"] else part["unit"]
        for stage, one in {"Before": part["before"], **after}.items():
            scores = score(part, one["subject"]), score(part, one["comparator"])
            rows.append([Cell(part["part"], unit), stage, *scores, change(part, one)])
    note = "The intervals are not corrected for their number."
    return Table("Each part", ["", "Stage", "Subject", "Comparator", "Difference"], rows, note, 2)
