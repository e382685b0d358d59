"""The verdict, its two readings, the shares and the guards."""

from functools import partial

from evals.report import charts, phrases
from evals.report.charts import Mark, Series
from evals.report.document import (
    Block,
    Cautions,
    Cell,
    Chart,
    Group,
    Paragraph,
    Row,
    Section,
    Table,
    Tone,
)
from evals.stats.wording import p_value


def opening(report: dict) -> list[Block]:
    blocks: list[Block] = [Paragraph(phrases.sentences(report["reasons"]))]
    if methods := phrases.declared(report):
        blocks.append(_readings(report, methods))
    if cautions := report["cautions"]:
        blocks.append(Cautions(cautions))
    blocks.append(
        Paragraph(
            "The subject is the model with the new tokenizer; the comparator kept its own. The "
            "deficit is subject minus comparator on the same prompts, in percentage points. "
            "Intervals are 95% intervals, with the item as the unit. The reference is the share "
            "of the deficit that a method has to beat."
            + phrases.is_about_h51(report)
            * (
                " Hypothesis H51 holds that "
                "brief post-training wins back a larger share than long recovery pretraining does."
            )
            + phrases.reconstruction(report),
            "quiet",
        )
    )
    return blocks


def _yes(answer: bool | None, detail: str = "") -> Cell:
    if answer is None:
        return Cell("does not apply", detail, "quiet")
    return Cell("yes" if answer else "no", detail, "good" if answer else "quiet")


def _tested(method: dict, name: str = "test") -> Cell:
    test = method[name]
    if test is None:
        return _yes(None)
    if not test["applies"]:
        return _yes(None, phrases.ONE_SEED if phrases.has_one_seed(method) else "")
    return _yes(test["passes"], p_value(test["p_above"]))


def _readings(report: dict, methods: dict[str, dict]) -> Table:
    rows: list[Row] = [
        [
            phrases.label(report, name),
            phrases.marked_share(method),
            _yes(method["plain_reading"]),
            Cell("blocked", "by a guard", "warn")
            if method["test"]["passes"] and phrases.is_blocked(method)
            else _tested(method),
            phrases.verdict(method),
        ]
        for name, method in methods.items()
    ]
    if report["verdict"] != "invalid":
        rows.append(["Overall", "", _yes(report["plain_reading"]), "", phrases.verdict(report)])
    return Table(
        "Each method's share"
        if report["reference"] is None
        else f"Is the share above the reference of {phrases.share_value(report['reference'])}?",
        ["Method", "Recovered share", "Plain reading", "Tested reading", "Verdict"],
        rows,
        "The plain reading asks only whether the estimate is "
        "above the reference. The tested reading asks whether it is so beyond chance, one-sided "
        "at 2.5%, and takes more than one seed; with the guards, it gives each method's verdict. "
        "To refute a method, its share must be below the reference at 2.5% divided by the number "
        "of methods. The overall verdict is supported only if every method's is, and refuted if "
        "any is. All are about the models of this study.",
    )


def colour(report: dict, name: str) -> str:
    position = list(report["methods"]).index(name)
    return charts.METHOD_COLOURS[position % len(charts.METHOD_COLOURS)]


def shares(report: dict) -> Section:
    blocks: list[Block] = [
        Paragraph(
            "The recovered share is 1 − deficit after / deficit before, with both arms "
            "trained unless a method is marked subject only. It is never clipped: below 0% "
            "the gap widened, and above 100% the subject overtook the comparator."
        )
    ]
    if not phrases.has_deficit(report):
        warning = "No deficit in accuracy was shown, so no share of it measures a recovery."
        blocks.append(Paragraph(warning, "warn"))
    series: list[Series] = []
    rows: list[Row] = []

    def add(name: str, found: dict, paint: str, hollow: bool) -> None:
        series.append(Series(name, paint, [Mark.of_outcome(len(series), found)], hollow))
        rows.append([name, phrases.marked_share(found)])

    standard = report["first_items"]
    for name, method in report["methods"].items():
        label, paint = phrases.label(report, name), colour(report, name)
        add(label, method, paint, not method["declared"])
        if standard:
            first = f"{label}, first {phrases.count(standard['before']['items'], 'item')}"
            add(first, standard["methods"][name], paint, True)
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
    chart = Chart(
        "forest",
        "Shares against the reference",
        "Bars are Fieller's intervals; an arrow means that one runs on beyond the frame. "
        + "The band is the reference's own interval. " * bool(report["reference_ci"])
        + _damage_caption(series)
        + "Hollow marks are no part of the verdict." * any(each.hollow for each in series),
        partial(charts.forest, series=series, report=report),
        1.0 + 0.48 * len(series),
    )
    blocks += [Group([chart, table]), *_logprob_shares(report)]
    groups: dict[str, dict[str, dict]] = {}
    for name, method in report["methods"].items():
        groups.setdefault(_group(method), {})[name] = method
    blocks += [_cross_checks(report, title, methods) for title, methods in groups.items()]
    blocks += _by_seed(report)
    return Section("shares", "Recovered share", blocks)


def _damage_caption(series: list[Series]) -> str:
    if any(mark.is_damaged for each in series for mark in each.marks):
        return "A cross marks a share that a fall of the comparator flatters. "
    return ""


def _group(method: dict) -> str:
    if method["declared"]:
        return "Cross-checks"
    kind = "Recovery pretraining" if method["is_pretraining"] else "Exploratory"
    return f"{kind}, outside the verdict"


def _logprob_shares(report: dict) -> list[Block]:
    methods = {n: m for n, m in report["methods"].items() if m["logprob_share"]}
    if not methods:
        return []
    rows: list[Row] = [
        [
            phrases.label(report, name),
            phrases.nats(report["before"]["likelihood"]["logprob_deficit"]),
            phrases.nats(method["after"]["likelihood"]["logprob_deficit"]),
            phrases.share(method["logprob_share"]),
            *map(phrases.nats, method["logprob_gains"].values()),
        ]
        for name, method in methods.items()
    ]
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


def _cross_checks(report: dict, title: str, methods: dict[str, dict]) -> Table:
    columns: list[dict[str, str | Cell]] = [
        {
            "Share, Fieller's interval": phrases.share(method["recovered_share"]),
            "Share, bootstrap over items": phrases.share(
                method["recovered_share"]
                | {"ci": method["recovered_share"]["ci_bootstrap"], "excluded": None}
            ),
            "Share on the log-odds scale": phrases.share(method["log_odds_share"]),
            "Significantly above the reference": _tested(method),
            "The same, with the reference's own uncertainty": _tested(
                method, "test_with_reference_uncertainty"
            ),
            "Subject's own gain, points": phrases.difference(method["subject_gain"]),
            "Comparator's own gain, points": phrases.difference(method["comparator_gain"]),
            "Training seeds": Cell(
                str(len(method["runs"])),
                "conditional on these runs" * method["conditional_on_runs"],
            ),
        }
        for method in methods.values()
    ]
    return Table(
        title,
        ["", *(phrases.label(report, name) for name in methods)],
        [[name, *(column[name] for column in columns)] for name in columns[0]],
    )


def _by_seed(report: dict) -> list[Block]:
    if all(len(method["runs"]) == 1 for method in report["methods"].values()):
        return []
    rows: list[Row] = [
        [
            f"{phrases.label(report, name)}, seed {run['seed']}",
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


def _status(guard: dict) -> Cell:
    if guard["status"] != "fired":
        passed = guard["status"] == "passed"
        return Cell(guard["status"].replace("_", " "), tone="good" if passed else "quiet")
    tone: Tone = "bad" if guard["effect"] == "blocks" else "warn"
    return Cell("fired", phrases.GUARD_EFFECTS[guard["effect"]], tone)


def _checks(method: dict) -> dict[str, tuple[Cell, str]]:
    """Each check's status and finding, beginning with the two that make a run invalid."""
    validity = (
        (Cell("invalid", tone="bad"), phrases.sentences(method["faults"]))
        if method["faults"]
        else (
            Cell("passed", tone="good"),
            "Every run kept within the budget, and none trained on a probe problem.",
        )
    )
    if method["is_pretraining"]:
        reason = "The budget does not apply to it, and it keeps no list of problems to check."
        validity = (Cell("not checked", tone="quiet"), reason)
    checks = {name: (_status(guard), guard["detail"]) for name, guard in method["guards"].items()}
    return {"validity": validity, **checks}


def guards(report: dict) -> Section:
    if not report["methods"]:
        return Section("guards", "Guards", [Paragraph("No method was trained.", "quiet")])
    methods = {phrases.label(report, name): _checks(m) for name, m in report["methods"].items()}
    rows: list[Row] = [
        [name, *(checks[name][0] for checks in methods.values())]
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
        Paragraph(f"{label}, {name}: {finding}", status.tone)
        for label, checks in methods.items()
        for name, (status, finding) in checks.items()
        if status.tone in ("bad", "warn")
    ]
    for label, checks in methods.items():
        rows = [[name, *check] for name, check in checks.items()]
        table = Table("", ["Guard", "Status", "Finding"], rows, words=3)
        blocks.append(Group([table], f"Each guard's figures for {label}"))
    return Section("guards", "Guards", blocks)
