"""The optional secondary endpoint."""

from evals.report import phrases
from evals.report.document import Paragraph, Row, Section, Table


def gsm8k(report: dict) -> list[Section]:
    if not (found := report["gsm8k"]):
        return []
    rows: list[Row] = [[name, *phrases.stage(one)] for name, one in phrases.stages(report, found)]
    others = ", ".join(
        f"{name.replace('_', ' ')} {phrases.percent(value)}"
        for name, value in found["other_models"].items()
    )
    lead = Paragraph(
        "A secondary endpoint, outside the verdict. Worked solutions stand on one line, so these "
        "scores compare the arms, and not with other tools'."
    )
    title = phrases.count(found["before"]["items"], "problem")
    table = Table(title, ["Stage", *phrases.STAGE], rows, f"Also: {others}." if others else "")
    return [Section("gsm8k", "GSM8K", [lead, table])]
