"""What each method recovered for the tokens that it spent."""

from functools import partial

from evals.report import phrases, readings
from evals.report.charts.marks import Mark, Series, has_damage
from evals.report.charts.shares import recovery
from evals.report.charts.style import method_colour
from evals.report.document import Block, Cell, Chart, Group, Paragraph, Row, Section, Table
from evals.report.phrases import NONE, tokens
from evals.report.sections.budget import budgets
from evals.report.shapes import Report
from evals.run_folder.reader import RunFolder
from evals.stats.shapes import Ends, PointJson
from evals.stats.wording import is_wild


def recovery_and_cost(report: Report, run: RunFolder) -> Section:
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
    return Section("cost", "Cost", [*blocks, *budgets(report, run)])


def _chart(report: Report) -> Chart:
    series = [
        Series(
            phrases.label(report, name),
            method_colour(report, name),
            [
                Mark.of_recovery(point["tokens"], point)
                for point in curve
                if _has_share(point) and point["tokens"]
            ],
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
    if has_damage(series):
        caption += " A cross marks a share that a fall of the comparator flatters."
    if not all(_has_share(point) for curve in report["curves"].values() for point in curve):
        caption += " A point is left out if the subject had not been behind on its items."
    draw = partial(recovery, series=series, reference=report["reference"], from_zero=True)
    return Chart("recovery", "Recovery against tokens spent", caption, draw, 3.9)


def _has_share(point: PointJson) -> bool:
    return point["before"]["deficit"] < 0


def _cost(report: Report) -> Table:
    rows: list[Row] = []
    for name, method in report["methods"].items():
        spent, share = report["curves"][name][-1]["tokens"], method["recovered_share"]
        prices: Row
        if not readings.has_deficit(report):
            prices = [NONE, "no deficit"]
        elif method["comparator_damaged"]:
            prices = [NONE, Cell(phrases.DAMAGED, tone="warn")]
        else:
            prices = _prices(spent, share["estimate"], share["ci"], -report["before"]["deficit"])
        rows.append([phrases.label(report, name), tokens(spent), *prices])
    if cost := report["reference_tokens"]:
        reference = report["reference"]
        prices = _prices(cost, reference, report["reference_ci"] or (reference, reference), None)
        rows.append(["Reference", tokens(cost), *prices])
    return Table(
        "Tokens per point recovered",
        ["", "Tokens spent", "Per point of accuracy", "Per point of share"],
        rows,
        "A point of accuracy is one percentage point of the gap closed; a point of share is a "
        "hundredth of that gap. Sweeps are left out, and the reference may be a "
        "share of another gap. A token costs more compute in some methods than in others; "
        "the provenance section has each stage's time, which also depends on its machine and on "
        "what else ran there.",
    )


def _prices(spent: float, share: float | None, ci: Ends, gap: float | None) -> Row:
    """Write the tokens per point of accuracy, if the `gap` in it is known, and of the share."""
    if share is None or round(share, 12) <= 0:
        return [NONE, "none recovered"]
    price = _per_point(spent, share)
    if price is None:
        return [NONE, "cannot tell"]
    low, high = ci
    # The highest share has the lowest price.
    ends = phrases.interval((_per_point(spent, high), _per_point(spent, low)), tokens)
    is_exact = low is not None and low == high
    return [tokens(price / gap) if gap else NONE, Cell(tokens(price), "" if is_exact else ends)]


def _per_point(spent: float, share: float | None) -> float | None:
    """Return None for a share that is wild or under one point: dividing by it would mislead."""
    return None if share is None or share < 0.01 or is_wild(share) else spent / (100 * share)


def _checkpoints(report: Report) -> Group:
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
