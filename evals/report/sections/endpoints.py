"""A section for each further endpoint."""

from collections.abc import Iterator

from evals.arms import ARMS
from evals.report import phrases
from evals.report.document import Block, Cell, Paragraph, Row, Section, Table
from evals.report.side_by_side import change, level


def endpoints(report: dict) -> Iterator[Section]:
    for name, found in report["endpoints"].items():
        lead = Paragraph(f"A secondary endpoint, outside the verdict. {found['note']}".strip())
        blocks: list[Block] = [lead]
        blocks += [_overall(report, found)] if "before" in found else []
        blocks += [_parts(report, found["parts"])] if found["parts"] else []
        yield Section(f"endpoint-{name}", found["title"], blocks)


def _overall(report: dict, found: dict) -> Table:
    rows: list[Row] = [[at, *phrases.stage(one)] for at, one in phrases.stages(report, found)]
    others = ", ".join(
        f"{model.replace('_', ' ')} {phrases.percent(value)}"
        for model, value in found["other_models"].items()
    )
    size = phrases.count(found["before"]["items"], "problem")
    return Table(size, ["Stage", *phrases.STAGE], rows, f"Also: {others}." if others else "")


def _parts(report: dict, parts: list[dict]) -> Table:
    rows: list[Row] = []
    for part in parts:
        after = {f"After {phrases.label(report, m)}": one for m, one in part["methods"].items()}
        unit = part["unit"] + ", lower is better" * part["lower_is_better"]
        rows += [
            [
                Cell(part["part"], unit),
                at,
                *(level(part, one[arm]) for arm in ARMS),
                change(part, one),
            ]
            for at, one in ({"Before": part["before"]} | after).items()
        ]
    note = "The intervals are not corrected for their number."
    return Table("Each part", ["", "Stage", "Subject", "Comparator", "Difference"], rows, note, 2)
