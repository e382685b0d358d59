"""A study's variants on one scale, with intervals that hold for all of them together.

Every variant has the study's comparator before post-training, so each is measured by how much of
the study's own first deficit is gone. A better tokenizer then gets credit for what it never lost.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from evals.report import phrases
from evals.results import Pair
from evals.run_folder.reader import RunFolder
from evals.run_folder.treatment import trained_wordings
from evals.stats.analysis import analyse
from evals.stats.cells import BothArms
from evals.stats.estimates import ALPHA
from evals.stats.inputs import MethodRuns
from evals.stats.reference import Reference, Rescue
from evals.stats.settings import AnalysisSettings
from evals.stats.shares import GapRatio
from evals.stats.thresholds import FEWEST_SEEDS, FEWEST_TESTED_SEEDS


def compare_variants(
    tried: Sequence[tuple[str | None, RunFolder, MethodRuns]],
    before: Pair,
    plan: AnalysisSettings,
    rescue: Rescue | None,
) -> dict[str, Any]:
    """`tried` has each method of each variant. The study itself has no name, and comes first."""
    # By the probes that a row rests on, since variants can share all of them.
    rows: dict[tuple[str, ...], tuple[dict[str, Any], list[Pair]]] = {}
    for name, view, method in tried:
        start = view.pair("before")
        untrained: dict[str, Any] = {
            "variant": name,
            "method": None,
            "seeds": None,
            "tokens": 0,
            "seconds": 0,
            "wordings": None,
            "doubts": [],
        }
        rows.setdefault(tuple(m.probe for m in view.models("before")), (untrained, [start]))
        subjects = view.models("after", method=method.name, arm="subject")
        judged = analyse(before, [method], plan, rescue=rescue).to_json()["methods"][method.name]
        blocking = (
            k
            for k, g in judged["guards"].items()
            if (g["status"], g["effect"]) == ("fired", "blocks") and phrases.is_blocked(judged)
        )
        row = {
            "variant": name,
            "method": method.name,
            "seeds": len(method.runs),
            "stages": [one.training for one in subjects],
            "tokens": fmean(run.tokens["subject"] for run in method.runs if run.tokens),
            "seconds": fmean(
                sum(stage.manifest.cost.seconds for stage in view.trainings(one))
                for one in subjects
            ),
            "wordings": None if method.is_pretraining else trained_wordings(view, method.name),
            "doubts": ["invalid"] * bool(judged["faults"])
            + ["subject only"] * method.subject_only
            + list(blocking),
        }
        probes = tuple(one.probe for one in view.models("after", method=method.name))
        rows.setdefault(probes, (row, [run.pair for run in method.runs]))
    # The first is the deficit that the others are measured by.
    _, *others = rows.values()
    reference = Reference.of(plan, rescue)
    alpha, first, found = ALPHA / len(others), BothArms([before], before).gap, []
    for row, pairs in sorted(others, key=lambda one: one[0]["tokens"]):
        gap = BothArms(pairs, before).gap
        ratio = GapRatio(first, gap, alpha)
        share = ratio.fieller()
        figures = {
            "accuracy": fmean(pair.subject.accuracy for pair in pairs),
            "deficit": {"estimate": gap.value, "ci": list(gap.test().interval(alpha))},
            "recovered_share": share.to_json(),
            "beats_reference": first.value < 0
            and reference.share is not None
            and share.ci[0] is not None
            and share.ci[0] > reference.share
            # A measured reference has an error of its own, which the interval leaves out.
            and reference.test(ratio).shows(+1, alpha)
            and not row["doubts"]
            and not has_one_seed(row),
        }
        found.append(row | figures)
    return {"rows": found, "level": 1 - 2 * alpha, "sentence": _sentence(found, reference.share)}


def has_one_seed(row: dict[str, Any]) -> bool:
    """A row without post-training has no seeds to vary."""
    return row["seeds"] is not None and row["seeds"] < FEWEST_TESTED_SEEDS


def label(row: dict[str, Any]) -> str:
    method = phrases.method_name(row["method"]) if row["method"] else "no post-training"
    return f"{row['variant'] or 'as in the recipe'}, {method}"


def _sentence(rows: Sequence[dict[str, Any]], reference: float | None) -> str:
    if reference is None:
        return "There is no measured reference, so no variant is held against one."
    bar = f"more than the reference share of {phrases.share_value(reference)}"
    sentence = f"No variant is shown to win back {bar}."
    if best := next((row for row in rows if row["beats_reference"]), None):
        way = f"{phrases.tokens(best['tokens'])} tokens: {label(best)}"
        sentence = f"The cheapest way that is shown to win back {bar} takes {way}."
    if any(map(has_one_seed, rows)):
        sentence += (
            f" A row with one seed is not tested; it takes {FEWEST_SEEDS} to speak of a method."
        )
    return sentence
