"""Power from a pilot: the assumptions are measured on its results, unless they are stated."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from data_gen.base.errors import InputError
from data_gen.base.files import PathText, user_path
from data_gen.base.validation import validate
from evals.compare import After, read_comparison
from evals.results import Pair
from evals.results.patterns import Paths
from evals.run_folder.reader import read_run_folder
from evals.run_folder.rescue import read_rescue
from evals.stats.cells import BothArms
from evals.stats.estimates import FEWEST_DIFFERING_ITEMS, covariance, is_constant, item_mean
from evals.stats.inputs import MethodRuns, Run
from evals.stats.power import Assumptions, Power, power_of
from evals.stats.reference import Reference
from evals.stats.thresholds import FEWEST_SEEDS, FEWEST_TESTED_SEEDS


class SourcedPower(Power):
    # Each assumption is `stated`, the `pilot`'s, `derived` from those, or the `default`.
    sources: dict[str, str]
    notes: list[str]


def power(
    *,
    items: int | None = None,
    formats: int | None = None,
    seeds: int | None = None,
    methods: int | None = None,
    reference: float | None = None,
    target: float | None = None,
    share: float | None = None,
    deficit: float | None = None,
    discordance: float | None = None,
    discordance_after: float | None = None,
    format_correlation: float | None = None,
    stage_correlation: float | None = None,
    seed_correlation: float | None = None,
    seed_sd: float | None = None,
    pilot: PathText | None = None,
    before: Paths | None = None,
    after: After | None = None,
    metric: str | None = None,
    filter: str | None = None,
) -> SourcedPower:
    """Return the chance that every method passes, and the items and seeds that reach a target.

    An assumption that is None is measured on the pilot, or else has its default. The result is
    plain JSON, and says where each assumption came from.

    Args:
        items: The problems of the probe.
        formats: The prompts in which each problem is asked.
        seeds: The times that each method is trained.
        methods: The number of methods that must all pass.
        reference: The share of the deficit that a method has to beat.
        target: The power that is wanted.
        share: The share of the deficit that each method truly wins back.
        deficit: The subject's accuracy minus the comparator's, such as -0.04.
        discordance: The share of prompts that just one arm gets right.
        discordance_after: The same share after post-training.
        format_correlation: The correlation of the arms' difference between an item's formats.
        stage_correlation: The correlation of an item's difference between before and after.
        seed_correlation: The correlation of an item's difference between two seeds.
        seed_sd: The standard deviation of the true deficit between seeds; 0.01 is one point.
        pilot: A run folder to measure the assumptions on.
        before: A pilot's result files in the place of a run folder, as `compare` takes them.
        after: That pilot's files from after post-training.
        metric: The right/wrong column of those files, if it is not `correct`.
        filter: The answer filter, if those files are lm-evaluation-harness logs with several.
    """
    given = dict(locals())
    stated = {name: given[name] for name in Assumptions.model_fields if given[name] is not None}
    if pilot is not None and (before or after):
        raise InputError(
            "Give the pilot as a run folder (--pilot) or as files (--before), not both."
        )
    if before is None and (after or metric or filter):
        raise InputError("--after, --metric and --filter describe a pilot's files; add --before.")
    measured: dict[str, float] = {}
    if pilot is not None:
        measured = _measure_run(user_path(pilot))
    elif before is not None:
        measured = measure(*read_comparison(before, after, metric, filter))
    known = measured | stated
    if measured and "discordance_after" not in stated:
        # A smaller share than the pilot's leaves a wider gap, and so more discordant prompts.
        gap = abs(known["deficit"] * (1 - known.get("share", 1)))
        known["discordance_after"] = max(known.get("discordance_after", known["discordance"]), gap)
    result = power_of(validate(Assumptions, known))
    sources = dict.fromkeys(result["assumptions"], "default") | dict.fromkeys(known, "derived")
    sources |= {name: "pilot" for name, value in measured.items() if known[name] == value}
    sources |= dict.fromkeys(stated, "stated")
    return {**result, "sources": sources, "notes": _notes(result["assumptions"], sources)}


def measure(before: Pair, methods: Sequence[MethodRuns]) -> dict[str, float]:
    """Measure the assumptions. Where methods differ, each takes the least favourable value."""
    first = BothArms([before], before)
    if first.gap.value >= 0:
        raise InputError(
            f"{before.subject.source}: the pilot's subject is not behind ({first.gap.value:+.4f}), "
            "so there is no deficit to plan for. State one with --deficit, without a pilot."
        )
    differing_items = np.count_nonzero(first.item_sums)
    if differing_items < FEWEST_DIFFERING_ITEMS or is_constant(first.gap.item_deviations):
        raise InputError(
            f"{before.subject.source}: too few of the pilot's items vary to measure a spread. "
            "Score more items, or state the assumptions without a pilot."
        )
    later = [BothArms([run.pair for run in method.runs], before) for method in methods]
    formats = round(len(first.item_index) / first.gap.items)
    discordance = float(np.abs(first.differences).mean())
    measured = {
        "items": first.gap.items,
        "formats": formats,
        "deficit": first.gap.value,
        "discordance": discordance,
    }
    if formats > 1:
        measured["format_correlation"] = _format_correlation([first, *later], formats)
    if not later:
        return measured
    measured |= {
        "methods": len(later),
        "share": min(1 - stage.gap.value / first.gap.value for stage in later),
        "discordance_after": max(float(np.abs(stage.differences).mean()) for stage in later),
        "stage_correlation": min(_stage_correlation(first, stage) for stage in later),
    }
    repeated = [_seed_effects(stage) for stage in later if stage.gap.seeds >= FEWEST_SEEDS]
    if repeated:
        correlations, spreads = zip(*repeated, strict=True)
        measured |= {"seed_correlation": max(correlations), "seed_sd": max(spreads)}
    return measured


def _one_seed_variance(stage: BothArms) -> float:
    """Return the variance of one seed's mean over items."""
    means = [item_mean(seed[None], stage.item_index) for seed in stage.differences]
    return fmean(covariance(mean.item_deviations, mean.item_deviations) for mean in means)


def _format_correlation(stages: Sequence[BothArms], formats: int) -> float:
    """Solve the design effect, 1 + (formats − 1)·correlation, for the correlation."""
    clustered = sum(map(_one_seed_variance, stages))
    independent = sum(s.differences.var(axis=1, ddof=1).mean() / len(s.item_index) for s in stages)
    return _clip((clustered / independent - 1) / (formats - 1), 0)


def _stage_correlation(before: BothArms, after: BothArms) -> float:
    spread = math.sqrt(_one_seed_variance(before) * _one_seed_variance(after))
    together = covariance(before.gap.item_deviations, after.gap.item_deviations)
    return _clip(together / spread, -1) if spread else 0.0


def _seed_effects(stage: BothArms) -> tuple[float, float]:
    """Return the correlation between seeds on an item, and the seeds' SD without that noise."""
    seeds, one_seed = stage.gap.seeds, _one_seed_variance(stage)
    averaged = covariance(stage.gap.item_deviations, stage.gap.item_deviations)
    fleeting = (one_seed - averaged) * seeds / (seeds - 1)
    correlation = _clip(1 - fleeting / one_seed, 0) if one_seed else 1.0
    return correlation, math.sqrt(max(seeds * stage.gap.seed_variance - fleeting, 0))


def _clip(correlation: float, lowest: float) -> float:
    return float(min(max(correlation, lowest), 1))


def _measure_run(folder: Path) -> dict[str, float]:
    run = read_run_folder(folder)
    methods = [
        MethodRuns(
            name, [Run(run.pair("after", method=name, seed=seed)) for seed in run.seeds(name)]
        )
        for name in run.study.methods
    ]
    measured = measure(run.pair("before"), methods)
    reference = Reference.of(run.study.analysis, read_rescue(run)).share
    return measured if reference is None else measured | {"reference": reference}


def _notes(given: dict[str, float], sources: dict[str, str]) -> list[str]:
    notes = []
    if sources["share"] == "default":
        notes.append("This assumes complete recovery, the easiest case; lower it with --share.")
    if sources["share"] == "pilot":
        notes.append("A pilot's share is noisy. Also try the least that matters, with --share.")
    if given["share"] <= given["reference"]:
        notes.append("The share is not above the reference, so no size gives the target power.")
    if sources["deficit"] == "pilot" and sources["seed_sd"] == "default":
        notes.append(f"Under {FEWEST_SEEDS} seeds, the pilot says nothing on their variance.")
    if sources["seed_sd"] == "pilot":
        notes.append("A seed SD from a few seeds is rough. Also try a larger one, with --seed-sd.")
    if given["seeds"] < FEWEST_TESTED_SEEDS:
        notes.append(
            "With one seed no method is tested, so none can pass, however many items there are. "
            f"Plan at least {FEWEST_SEEDS} seeds."
        )
    elif given["seeds"] < FEWEST_SEEDS:
        notes.append(
            f"Under {FEWEST_SEEDS} seeds, a result is conditional on those runs. Do not plan on "
            "this power or these items: false positives make up part of them."
        )
    return notes
