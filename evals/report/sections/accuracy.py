"""Both arms' accuracies before and after each method, and the sign tests."""

from functools import partial

from evals.report import phrases, summary
from evals.report.charts.accuracy import accuracies
from evals.report.document import Cell, Chart, Group, Row, Section, Table
from evals.report.shapes import Report
from evals.stats.wording import p_value


def accuracy(report: Report) -> Section:
    stages = summary.stages(report)
    base = report["base"]["accuracy"] if report["base"] else None
    chart = Chart(
        "accuracies",
        "Both arms, before and after",
        "Greedy accuracy. The bar between the arms is the deficit.",
        partial(accuracies, stages=stages, base=base),
        1.1 + 0.45 * len(stages),
    )
    first_items = []
    if first := report["first_items"]:
        which = "The standard probe: the first" if first["is_standard_probe"] else "The first"
        first_items.append(_table(which, summary.stages(report, first)))
    whole = Group([chart, _table("All", stages)])
    sign_tests = Group([_sign_tests(report)], "Sign tests, and intervals over prompts")
    return Section("accuracy", "Accuracy", [whole, *first_items, sign_tests])


def _table(which: str, stages: summary.Stages) -> Table:
    _, before = stages[0]
    has_seeds = any(found["seeds"] > 1 for _, found in stages)
    return Table(
        f"{which} {phrases.count(before['items'], 'item')} ({before['prompts']:,} prompts)",
        ["Stage", *phrases.STAGE],
        [[name, *phrases.stage(found)] for name, found in stages],
        "Figures after post-training are means over the seeds." if has_seeds else "",
    )


def _sign_tests(report: Report) -> Table:
    stages = [("Before", report["before"])]
    for name, method in report["methods"].items():
        for run in method["runs"]:
            seed = f", seed {run['seed']}" if len(method["runs"]) > 1 else ""
            stages.append((f"After {phrases.label(report, name)}{seed}", run["after"]))
    rows: list[Row] = [
        [
            name,
            f"{found['only_subject_right']:,} : {found['only_comparator_right']:,}",
            Cell(p_value(found["sign_test_p"]), phrases.interval(found["ci_prompts"])),
            p_value(found["sign_test_items_p"]),
        ]
        for name, found in stages
    ]
    return Table(
        "",
        ["Stage", "Right in one arm only", "Over prompts", "Over items"],
        rows,
        "Counts are subject : comparator. The test and the deficit's interval over prompts treat "
        "the formats of one item as independent, so the figures over items come first.",
    )
