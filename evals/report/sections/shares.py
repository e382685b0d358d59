"""Each method's recovered share, with its cross-checks and its seeds."""

from functools import partial

from evals.report import phrases, readings
from evals.report.charts.marks import Mark, Series, has_damage
from evals.report.charts.shares import forest
from evals.report.charts.style import method_colour
from evals.report.document import Block, Cell, Chart, Group, Paragraph, Row, Section, Table
from evals.report.sections.opening import tested
from evals.report.shapes import Report
from evals.stats.shapes import DeficitJson, MethodJson, RecoveryJson


def shares(report: Report) -> Section:
    blocks: list[Block] = [
        Paragraph(
            "The recovered share is 1 − deficit after / deficit before, with both arms "
            "trained unless a method is marked subject only. It is never clipped: below 0% "
            "the gap widened, and above 100% the subject overtook the comparator."
        )
    ]
    if not readings.has_deficit(report):
        warning = "No deficit in accuracy was shown, so no share of it measures a recovery."
        blocks.append(Paragraph(warning, "warn"))
    series: list[Series] = []
    rows: list[Row] = []

    def add(name: str, found: RecoveryJson, colour: str, hollow: bool) -> None:
        series.append(Series(name, colour, [Mark.of_recovery(len(series), found)], hollow))
        rows.append([name, phrases.marked_share(found)])

    for name, method in report["methods"].items():
        label, colour = phrases.label(report, name), method_colour(report, name)
        add(label, method, colour, hollow=not method["declared"])
        if first := report["first_items"]:
            items = phrases.count(first["before"]["items"], "item")
            add(f"{label}, first {items}", first["methods"][name], colour, hollow=True)
    rows.append(["Reference", phrases.reference(report)])
    origin = "that this study measured" if report["reference_is_measured"] else "as it was set"
    table = Table(
        "Shares",
        ["", "Share"],
        rows,
        f"The verdict is on all {phrases.count(report['before']['items'], 'item')}, and against "
        f"the reference {origin}.",
    )
    if not series:
        return Section("shares", "Recovered share", [*blocks, table])
    blocks += [Group([_chart(report, series), table]), *_logprob_shares(report)]
    return Section("shares", "Recovered share", blocks + _cross_checks(report) + _by_seed(report))


def _chart(report: Report, series: list[Series]) -> Chart:
    caption = "Bars are Fieller's intervals; an arrow means that one runs on beyond the frame."
    if report["reference_ci"]:
        caption += " The band is the reference's own interval."
    if has_damage(series):
        caption += " A cross marks a share that a fall of the comparator flatters."
    if any(each.hollow for each in series):
        caption += " Hollow marks are no part of the verdict."
    draw = partial(
        forest, series=series, reference=report["reference"], reference_ci=report["reference_ci"]
    )
    return Chart("forest", "Shares against the reference", caption, draw, 1.0 + 0.48 * len(series))


def _logprob_shares(report: Report) -> list[Block]:
    def deficit(stage: DeficitJson) -> Cell:
        return phrases.nats(stage["likelihood"]["logprob_deficit"] if stage["likelihood"] else None)

    rows: list[Row] = [
        [
            phrases.marked_label(report, name),
            deficit(report["before"]),
            deficit(method["after"]),
            phrases.share(method["logprob_share"]),
            *map(phrases.nats, method["logprob_gains"].values()),
        ]
        for name, method in report["methods"].items()
        if method["logprob_share"] and method["logprob_gains"]
    ]
    if not rows:
        return []
    gains = ("Subject's gain, nats", "Comparator's gain, nats")
    return [
        Table(
            "Share of the log-probability deficit, outside the verdict",
            ["Method", "Before, nats", "After, nats", "Recovered share", *gains],
            rows,
            "The same share, of the deficit in the right answer's log-probability. Every prompt "
            "informs it, and not only those on which one arm is right, so its interval is usually "
            "far narrower. But it also moves when a model merely becomes more or less sure, "
            "and it rises when the comparator gets worse: read it beside each arm's own gain.",
        )
    ]


def _cross_checks(report: Report) -> list[Block]:
    """Return a table for each kind of method, in which each method is a column."""
    kinds: dict[str, dict[str, dict[str, Cell]]] = {}
    for name, method in report["methods"].items():
        kinds.setdefault(_kind(method), {})[phrases.marked_label(report, name)] = _checks(method)
    tables: list[Block] = []
    for title, columns in kinds.items():
        checks = next(iter(columns.values()))
        rows: list[Row] = [[name, *(one[name] for one in columns.values())] for name in checks]
        tables.append(Table(title, ["", *columns], rows))
    return tables


def _kind(method: MethodJson) -> str:
    if method["declared"]:
        return "Cross-checks"
    kind = "Recovery pretraining" if method["is_pretraining"] else "Exploratory"
    return f"{kind}, outside the verdict"


def _checks(method: MethodJson) -> dict[str, Cell]:
    share = method["recovered_share"]
    bootstrap = Cell("undefined")
    if share["estimate"] is not None:
        ends = phrases.share_interval(share["ci_bootstrap"])
        bootstrap = Cell(phrases.share_value(share["estimate"]), ends)
    conditional = "conditional on these runs" if method["conditional_on_runs"] else ""
    return {
        "Share, Fieller's interval": phrases.share(share),
        "Share, bootstrap over items": bootstrap,
        "Share on the log-odds scale": phrases.share(method["log_odds_share"]),
        "Significantly above the reference": tested(method, method["test"]),
        "The same, with the reference's own uncertainty": tested(
            method, method["test_with_reference_uncertainty"]
        ),
        "Subject's own gain, points": phrases.difference(method["subject_gain"]),
        "Comparator's own gain, points": phrases.difference(method["comparator_gain"]),
        "Training seeds": Cell(str(len(method["runs"])), conditional),
    }


def _by_seed(report: Report) -> list[Block]:
    if all(len(method["runs"]) == 1 for method in report["methods"].values()):
        return []
    rows: list[Row] = [
        [
            f"{phrases.marked_label(report, name)}, seed {run['seed']}",
            *phrases.stage(run["after"]),
            phrases.share_value(run["recovered_share"]),
        ]
        for name, method in report["methods"].items()
        for run in method["runs"]
    ]
    spreads = "; ".join(
        f"{phrases.method_name(name)} {100 * method['seed_sd']:.1f}"
        for name, method in report["methods"].items()
        if method["seed_sd"] is not None
    )
    note = f"Standard deviation of the deficit between seeds, in points: {spreads}."
    return [Group([Table("", ["Run", *phrases.STAGE, "Share"], rows, note)], "Each seed")]
