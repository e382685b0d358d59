"""Each method's guards, and the check of whether its runs are valid."""

from typing import NamedTuple

from evals.report import phrases
from evals.report.document import Block, Cell, Group, Paragraph, Row, Section, Table, Tone
from evals.report.shapes import Report
from evals.stats.shapes import GuardJson, MethodJson


class _Check(NamedTuple):
    status: Cell
    finding: str


def guards(report: Report) -> Section:
    if not report["methods"]:
        return Section("guards", "Guards", [Paragraph("No method was trained.", "quiet")])
    methods = {phrases.label(report, name): _checks(m) for name, m in report["methods"].items()}
    rows: list[Row] = [
        [name, *(checks[name].status for checks in methods.values())]
        for name in next(iter(methods.values()))
    ]
    blocks: list[Block] = [
        Paragraph(
            "A gap can close for the wrong reason, as when training damages the comparator or "
            "only teaches the answer's format. Each guard looks for one such reason."
        ),
        Table("", ["Guard", *methods], rows),
    ]
    blocks += [
        Paragraph(f"{label}, {name}: {check.finding}", check.status.tone)
        for label, checks in methods.items()
        for name, check in checks.items()
        if check.status.tone in ("bad", "warn")
    ]
    for label, checks in methods.items():
        rows = [[name, check.status, check.finding] for name, check in checks.items()]
        table = Table("", ["Guard", "Status", "Finding"], rows, words=3)
        blocks.append(Group([table], f"Each guard's figures for {label}"))
    return Section("guards", "Guards", blocks)


def _checks(method: MethodJson) -> dict[str, _Check]:
    checks = {name: _Check(_status(one), one["detail"]) for name, one in method["guards"].items()}
    return {"validity": _validity(method), **checks}


def _validity(method: MethodJson) -> _Check:
    if method["is_pretraining"]:
        reason = "The budget does not apply to it, and it keeps no list of problems to check."
        return _Check(Cell("not checked", tone="quiet"), reason)
    if method["faults"]:
        return _Check(Cell("invalid", tone="bad"), phrases.sentences(method["faults"]))
    finding = "Every run kept within the budget, and none trained on a probe problem."
    return _Check(Cell("passed", tone="good"), finding)


def _status(guard: GuardJson) -> Cell:
    if guard["status"] == "passed":
        return Cell("passed", tone="good")
    if guard["status"] == "not_checked":
        return Cell("not checked", tone="quiet")
    tone: Tone = "bad" if guard["effect"] == "blocks" else "warn"
    return Cell("fired", phrases.GUARD_EFFECTS[guard["effect"]], tone)
