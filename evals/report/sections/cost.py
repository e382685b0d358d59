"""What was recovered for the tokens spent, and how the spending compares with the cap."""

from functools import partial

from evals.arms import ARMS
from evals.report import charts, phrases
from evals.report.charts import Mark, Series
from evals.report.document import Block, Cell, Chart, Group, Paragraph, Row, Section, Table
from evals.report.phrases import tokens
from evals.report.sections.answer import colour
from evals.stats.wording import is_wild


def recovery_and_cost(report: dict) -> Section:
    if not report["methods"]:
        return Section("cost", "Cost", [Paragraph("No method was trained.", "quiet")])
    blocks: list[Block] = [Group([_chart(report), _cost(report)])]
    blocks += [Paragraph(phrases.sentences([one["sentence"]])) for one in report["token_worth"]]
    if not any(method["is_pretraining"] for method in report["methods"].values()):
        missing = "The arms had no recovery pretraining to set these tokens against."
        blocks.append(Paragraph(missing, "quiet"))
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
            [Mark.of_outcome(point["tokens"], point) for point in curve if _has_share(point)],
            dashed=report["methods"][name]["is_pretraining"],
        )
        for name, curve in report["curves"].items()
    ]
    caption = (
        "Tokens are the subject's, averaged over the seeds. Bars are 95% intervals, and an arrow "
        "means that one runs on beyond the frame. Marks that would overlap stand slightly apart."
    )
    if any(len(each.marks) > 1 for each in series):
        caption += " Small marks are checkpoints, whose items and seeds are in their table."
    if any(mark.is_damaged for each in series for mark in each.marks):
        caption += " A cross marks a share that a fall of the comparator flatters."
    if not all(_has_share(point) for curve in report["curves"].values() for point in curve):
        caption += " A point is left out if the subject had not been behind on its items."
    draw = partial(charts.recovery, series=series, report=report, from_zero=True)
    return Chart("recovery", "Recovery against tokens spent", caption, draw, 3.9)


def _has_share(point: dict) -> bool:
    return point["before"]["deficit"] < 0


def _cost(report: dict) -> Table:
    def row(name: str, spent: float, share: dict, gap: float | None) -> Row:
        """`gap` is what there was to recover, in accuracy; None where it is not known."""
        estimate = share["estimate"]
        if estimate is None or round(estimate, 12) <= 0:
            return [name, tokens(spent), phrases.NONE, "none recovered"]
        if _per_point(spent, estimate) is None:
            return [name, tokens(spent), phrases.NONE, "cannot tell"]
        per_share = spent / (100 * estimate)
        ends = phrases.interval([_per_point(spent, end) for end in share["ci"][::-1]], tokens)
        if share["ci"][0] is not None and share["ci"][0] == share["ci"][1]:
            ends = ""
        return [name, tokens(spent), tokens(gap and per_share / gap), Cell(tokens(per_share), ends)]

    rows: list[Row] = []
    for name, method in report["methods"].items():
        label, spent = phrases.label(report, name), report["curves"][name][-1]["tokens"]
        if not phrases.has_deficit(report):
            rows.append([label, tokens(spent), phrases.NONE, "no deficit"])
        elif method["comparator_damaged"]:
            rows.append([label, tokens(spent), phrases.NONE, Cell(phrases.DAMAGED, tone="warn")])
        else:
            rows.append(row(label, spent, method["recovered_share"], -report["before"]["deficit"]))
    ends = report["reference_ci"] or [report["reference"]] * 2
    reference = {"estimate": report["reference"], "ci": ends}
    if report["reference_tokens"]:
        rows.append(row("Reference", report["reference_tokens"], reference, None))
    return Table(
        "Tokens per point recovered",
        ["", "Tokens spent", "Per point of accuracy", "Per point of share"],
        rows,
        "A point of accuracy is one percentage point of the gap closed; a point of share is a "
        "hundredth of that gap. Sweeps are left out, and the reference may be a "
        "share of another gap. A token costs more compute in some methods than in others; "
        "the provenance section has each stage's time.",
    )


def _per_point(spent: float, share: float | None) -> float | None:
    """None for a share that is wild or under one point, since dividing by it would mislead."""
    return None if share is None or share < 0.01 or is_wild(share) else spent / (100 * share)


def _checkpoints(report: dict) -> Group:
    rows: list[Row] = [
        [
            phrases.label(report, name),
            f"{point['tokens']:,.0f}",
            Cell(f"{point['items']:,}", phrases.count(point["seeds"], "seed")),
            *phrases.stage(point["after"]),
            phrases.points(point["before"]["deficit"]),
            phrases.marked_share(point) if _has_share(point) else "no deficit",
        ]
        for name, curve in report["curves"].items()
        for point in curve
    ]
    note = (
        "A share is of the deficit before on the same items. Only the last row of a method counts: "
        "choosing the best checkpoint would flatter it."
    )
    header = ["Method", "Tokens", "Items", *phrases.STAGE, "Deficit before", "Share"]
    return Group([Table("", header, rows, note)], "Each checkpoint")


def _budget(report: dict) -> Table:
    cap = report["budget_tokens"]

    def used(name: str, spent: int) -> Cell:
        if report["methods"][name]["is_pretraining"]:
            return Cell(f"{spent:,}", "no cap")
        if spent > cap:
            return Cell(f"{spent:,}", f"{spent - cap:,} over the cap", "bad")
        return Cell(f"{spent:,}", f"{phrases.percent(spent / cap)} used")

    def choosing(name: str) -> str:
        steps = phrases.steps_of(report, name).values()
        spent = [step[key]["tokens"] for step in steps for key in ("sweep", "signal") if step[key]]
        return f"{sum(spent):,}" if spent else "no sweep"

    teachers = "".join(
        f" So are up to {one['teacher_tokens']:,} that the teacher of {name} read."
        for name, one in report["spending"].items()
        if one["teacher_tokens"]
    )
    rows: list[Row] = [
        [
            phrases.label(report, name),
            *(used(name, max(run["tokens"][arm] for run in spending["runs"])) for arm in ARMS),
            choosing(name),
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
