"""What was recovered for the tokens spent, and how the spending compares with the cap."""

from functools import partial

from evals.arms import ARMS
from evals.report import charts, phrases
from evals.report.charts import Mark, Series
from evals.report.document import Block, Cell, Chart, Group, Paragraph, Row, Section, Table
from evals.report.figures import INK
from evals.report.phrases import tokens
from evals.report.sections.answer import colour


def recovery_and_cost(report: dict) -> Section:
    if not report["methods"]:
        return Section("cost", "Cost", [Paragraph("No method was trained.", "quiet")])
    blocks: list[Block] = [Group([_chart(report), _cost(report)])]
    if any(len(curve) > 1 for curve in report["curves"].values()):
        blocks.append(_checkpoints(report))
    else:
        missing = "No checkpoints were probed, so each method has only its end point."
        blocks.append(Paragraph(missing, "quiet"))
    return Section("cost", "Cost", [*blocks, _budget(report)])


def _chart(report: dict) -> Chart:
    series = [
        Series(
            phrases.label(report, name),
            colour(report, name),
            [Mark.of_share(point["tokens"], point["recovered_share"]) for point in curve],
            not report["methods"][name]["declared"],
        )
        for name, curve in report["curves"].items()
    ]
    if report["reference_tokens"]:
        ends = report["reference_ci"] or [report["reference"]] * 2
        mark = Mark(report["reference_tokens"], report["reference"], ends)
        series.append(Series("Reference", INK, [mark]))
    if (rescue := report["rescue"]) and rescue["has_gap"]:
        mark = Mark.of_share(rescue["tokens"], rescue["fraction"])
        series.append(Series("Measured rescue", INK, [mark], hollow=True))
    return Chart(
        "recovery",
        "Recovery against tokens spent",
        "Post-training counts the subject's tokens, averaged over the seeds. Diamonds are "
        "recovery pretraining, whose fraction is of another gap: that to the base model.",
        partial(charts.recovery, series=series, report=report),
        3.4,
    )


def _cost(report: dict) -> Table:
    def row(name: str, spent: float, share: dict, gap: float | None) -> Row:
        """`gap` is what there was to recover, in accuracy; None where it is not known."""
        estimate = share["estimate"]
        if estimate is None or round(estimate, 12) <= 0:
            return [name, tokens(spent), phrases.NONE, "none recovered"]
        low, high = (spent / (100 * end) if end and end > 0 else None for end in share["ci"][::-1])
        per_share = spent / (100 * estimate)
        ends = phrases.interval((low, high), tokens) if share["ci"][0] != share["ci"][1] else ""
        if share["ci"][0] is None:
            ends = "unbounded"
        return [name, tokens(spent), tokens(gap and per_share / gap), Cell(tokens(per_share), ends)]

    rows = []
    for name, method in report["methods"].items():
        label, spent = phrases.label(report, name), report["curves"][name][-1]["tokens"]
        if phrases.has_deficit(report):
            rows.append(row(label, spent, method["recovered_share"], -report["before"]["deficit"]))
        else:
            rows.append([label, tokens(spent), phrases.NONE, "no deficit"])
    if rescue := report["rescue"]:
        name, gap = "Measured rescue", rescue["gap_without_math"]
        if rescue["has_gap"]:
            rows.append(row(name, rescue["tokens"], rescue["fraction"], gap["estimate"]))
        else:
            rows.append([name, tokens(rescue["tokens"]), phrases.NONE, "no deficit"])
    ends = report["reference_ci"] or [report["reference"]] * 2
    reference = {"estimate": report["reference"], "ci": ends}
    if report["reference_tokens"]:
        rows.append(row("Reference", report["reference_tokens"], reference, None))
    return Table(
        "Tokens per point recovered",
        ["", "Tokens spent", "Per point of accuracy", "Per point of share"],
        rows,
        "A point of accuracy is one percentage point of the gap closed; a point of share is a "
        "hundredth of that gap. Sweeps are left out, and the reference's tokens are "
        "those stated in the recipe. A token costs more compute in some methods than in others; "
        "the provenance section has each stage's time.",
    )


def _checkpoints(report: dict) -> Group:
    rows: list[Row] = [
        [
            phrases.label(report, name),
            f"{point['tokens']:,.0f}",
            *phrases.stage(point["after"]),
            phrases.share(point["recovered_share"]),
        ]
        for name, curve in report["curves"].items()
        for point in curve
    ]
    note = "Only the last row of a method counts: choosing the best checkpoint would flatter it."
    table = Table("", ["Method", "Tokens", *phrases.STAGE, "Share"], rows, note)
    return Group([table], "Each checkpoint")


def _budget(report: dict) -> Table:
    cap = report["budget_tokens"]

    def used(spent: int) -> Cell:
        if spent > cap:
            return Cell(f"{spent:,}", f"{spent - cap:,} over the cap", "bad")
        return Cell(f"{spent:,}", f"{phrases.percent(spent / cap)} used")

    def choosing(spending: dict) -> str:
        spent = [spending[key]["tokens"] for key in ("sweep", "signal") if spending[key]]
        return f"{sum(spent):,}" if spent else "no sweep"

    teachers = "".join(
        f" So are up to {one['teacher_tokens']:,} that the teacher of {name} read."
        for name, one in report["spending"].items()
        if one["teacher_tokens"]
    )
    rows: list[Row] = [
        [
            phrases.label(report, name),
            *(used(max(run["tokens"][arm] for run in spending["runs"])) for arm in ARMS),
            choosing(spending),
        ]
        for name, spending in report["spending"].items()
    ]
    return Table(
        f"Tokens used against the cap of {cap:,}",
        ["Method", "Subject", "Comparator", "Sweep"],
        rows,
        "The cap is per method, arm and seed, in each arm's own tokens. With several seeds, the "
        "largest count is shown. Tokens spent on choosing the settings are apart from it."
        + teachers,
    )
