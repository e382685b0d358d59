"""A study's variants on one scale, with intervals that hold for all of them together.

Every variant has the study's comparator before post-training, so each is measured by how much of
the study's own first deficit is gone. A better tokenizer then gets credit for what it never lost.
"""

from collections.abc import Sequence
from statistics import fmean

from evals.report import phrases, readings
from evals.report.content.runs import method_runs
from evals.report.shapes import VariantCost, VariantRow, Variants
from evals.results import Pair
from evals.run_folder.reader import RunFolder
from evals.run_folder.treatment import trained_wordings
from evals.stats.analysis import analyse
from evals.stats.cells import BothArms
from evals.stats.estimates import ALPHA
from evals.stats.findings import Share
from evals.stats.inputs import MethodRuns
from evals.stats.reference import Reference, Rescue
from evals.stats.shapes import MethodJson
from evals.stats.shares import GapRatio
from evals.stats.thresholds import FEWEST_SEEDS, FEWEST_TESTED_SEEDS


def compare_variants(run: RunFolder, before: Pair, rescue: Rescue | None) -> Variants:
    ways = _ways(run, before, rescue)
    reference = Reference.of(run.study.analysis, rescue)
    alpha, first = ALPHA / len(ways), BothArms([before], before).gap
    rows: list[VariantRow] = []
    for cost, pairs in sorted(ways, key=lambda way: way[0]["tokens"]):
        gap = BothArms(pairs, before).gap
        ratio = GapRatio(first, gap, alpha)
        share = ratio.fieller()
        can_win = not cost["doubts"] and not has_one_seed(cost)
        rows.append(
            {
                **cost,
                "accuracy": fmean(pair.subject.accuracy for pair in pairs),
                "deficit": {"estimate": gap.value, "ci": gap.test().interval(alpha)},
                "recovered_share": share.to_json(),
                "beats_reference": can_win and _beats(reference, ratio, share),
            }
        )
    return {"rows": rows, "level": 1 - 2 * alpha, "sentence": _sentence(rows, reference.share)}


def _ways(
    run: RunFolder, before: Pair, rescue: Rescue | None
) -> list[tuple[VariantCost, list[Pair]]]:
    """List the study and each variant, without post-training and after each of its methods."""
    # Variants can share all of a row's probes, and the row then counts once.
    by_probes: dict[tuple[str, ...], tuple[VariantCost, list[Pair]]] = {}
    for view in (run, *map(run.variant, run.study.variants)):
        for name in view.methods:
            probes = tuple(model.probe for model in view.models("before"))
            by_probes.setdefault(probes, (_untrained(view), [view.pair("before")]))
            method = method_runs(view, name)
            judged = analyse(before, [method], run.study.analysis, rescue=rescue).methods[name]
            cost = _trained(view, method, judged.to_json())
            probes = tuple(model.probe for model in view.models("after", method=name))
            by_probes.setdefault(probes, (cost, [each.pair for each in method.runs]))
    # The first is the deficit that the others are measured by.
    return list(by_probes.values())[1:]


def _untrained(view: RunFolder) -> VariantCost:
    return {
        "variant": view.variant_name or None,
        "method": None,
        "seeds": None,
        "tokens": 0,
        "seconds": 0,
        "wordings": None,
        "doubts": [],
    }


def _trained(view: RunFolder, method: MethodRuns, judged: MethodJson) -> VariantCost:
    subjects = view.models("after", method=method.name, arm="subject")
    doubts = []
    if judged["faults"]:
        doubts.append("invalid")
    if method.subject_only:
        doubts.append("subject only")
    elif view.study.method(method.name).unmatched_steps:
        doubts.append("a step for the subject only")
    if readings.is_blocked(judged):
        doubts += readings.fired(judged, "blocks")
    return {
        "variant": view.variant_name or None,
        "method": method.name,
        "seeds": len(method.runs),
        "stages": [one.training for one in subjects],
        "tokens": fmean(each.tokens["subject"] for each in method.runs if each.tokens),
        "seconds": fmean(
            sum(stage.manifest.cost.seconds for stage in view.trainings(one)) for one in subjects
        ),
        "wordings": None if method.is_pretraining else trained_wordings(view, method.name),
        "doubts": doubts,
    }


def _beats(reference: Reference, ratio: GapRatio, share: Share) -> bool:
    low = share.ci[0]
    if ratio.before.value >= 0 or reference.share is None or low is None:
        return False
    # A measured reference has an error of its own, which the interval leaves out.
    return low > reference.share and reference.test(ratio).shows(+1, ratio.alpha)


def has_one_seed(row: VariantCost) -> bool:
    # A row without post-training has no seeds to vary.
    return row["seeds"] is not None and row["seeds"] < FEWEST_TESTED_SEEDS


def label(row: VariantCost) -> str:
    method = phrases.method_name(row["method"]) if row["method"] else "no post-training"
    return f"{row['variant'] or 'as in the recipe'}, {method}"


def _sentence(rows: Sequence[VariantRow], reference: float | None) -> str:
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
