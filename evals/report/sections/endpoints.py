"""A section for each further endpoint."""

from collections.abc import Iterator

from evals.report import phrases
from evals.report.document import Paragraph, Row, Section, Table


def endpoints(report: dict) -> Iterator[Section]:
    for name, found in report["endpoints"].items():
        rows: list[Row] = [[at, *phrases.stage(one)] for at, one in phrases.stages(report, found)]
        others = ", ".join(
            f"{model.replace('_', ' ')} {phrases.percent(value)}"
            for model, value in found["other_models"].items()
        )
        lead = Paragraph(f"A secondary endpoint, outside the verdict. {found['note']}".strip())
        size = phrases.count(found["before"]["items"], "problem")
        table = Table(size, ["Stage", *phrases.STAGE], rows, f"Also: {others}." if others else "")
        yield Section(f"endpoint-{name}", found["title"], [lead, table])
