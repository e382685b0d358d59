"""Feeds a run folder to evals.stats, and collects what it finds as the content of report.json."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from data_gen.base.format_version import FORMAT_VERSION
from data_gen.items import ProbeSettings
from data_gen.problems import ProblemSettings
from evals.arms import ARMS
from evals.report import phrases
from evals.report.cautions import cautions
from evals.report.checkpoints import curve
from evals.report.endpoint_parts import endpoint_parts
from evals.report.history import history
from evals.report.sections.loss import describe
from evals.report.variants import compare_variants
from evals.results import Pair, Results
from evals.run_folder.reader import RunFolder
from evals.run_folder.rescue import read_rescue, rescued_subjects
from evals.run_folder.schema import ModelEntry, StepEntry
from evals.run_folder.treatment import read_signal, read_sweep, trained_wordings
from evals.stats.analysis import analyse, deficit, gap, recovered_share
from evals.stats.breakdowns import STRATA, break_down
from evals.stats.cells import BothArms
from evals.stats.findings import Findings
from evals.stats.guards import is_comparator_damaged
from evals.stats.inputs import MethodRuns, Run
from evals.stats.location import locate
from evals.stats.mistake_rates import mistake_rates
from evals.stats.reference import Reference, Rescue
from evals.stats.token_worth import token_worth


def gather(run: RunFolder) -> dict[str, Any]:
    study = run.study
    before = run.pair("before")
    methods = [_method(run, name) for name in run.methods]
    rescue, bits_before = read_rescue(run), _bits_per_byte(run, run.arms("before"))
    findings = analyse(before, methods, study.analysis, bits_before, rescue)
    found = findings.to_json()
    rescued = _rescue_findings(run, rescue) if rescue else None
    reference = Reference.of(study.analysis, rescue).bar
    curves = {method.name: curve(run, before, method, reference) for method in methods}
    after = {method.name: [each.pair for each in method.runs] for method in methods}
    base = run.results(run.model("base")) if run.models("base") else None
    origin = {
        "arms_given": bool(study.recipe.get("arms", {}).get("subject", {}).get("checkpoint")),
        "fixed_shots": bool(study.recipe.get("probe", {}).get("fixed_shots")),
        "training_wordings": study.training_wordings,
        "wordings": {
            m.name: trained_wordings(run, m.name) for m in methods if not m.is_pretraining
        },
    }
    endpoints = {
        name: _endpoint(run, name) for name in run.model("before", arm="subject").endpoints
    }
    location = locate(before, after)
    report = {
        "format_version": FORMAT_VERSION,
        "name": study.name,
        "note": study.note,
        "headline": phrases.headline(found | origin),
        **origin,
        **found,
        "reference_tokens": _reference_tokens(run, findings, rescued),
        "budget_tokens": study.budget_tokens,
        "first_items": _first_items(run, before, after, reference),
        "spending": {method.name: _spending(run, method) for method in methods},
        "curves": {name: [point.to_json() for point in points] for name, points in curves.items()},
        "token_worth": [worth.to_json() for worth in token_worth(findings, curves)],
        "base": None if base is None else _gaps_to_base(base, before, after),
        "rescue": rescued,
        "endpoints": endpoints,
        "gsm8k": endpoints.get("gsm8k"),
        "plain_methods": [name for name in run.methods if study.method(name).is_plain],
        "loss": location | {"sentences": describe(found, location)},
        "mistakes": {
            "before": _mistakes([before]),
            "methods": {name: _mistakes(pairs) for name, pairs in after.items()},
        },
        "breakdowns": break_down(
            before,
            STRATA,
            lambda cut: _outcome(cut(before), {n: list(map(cut, after[n])) for n in after}),
        ),
        "bits_per_byte": [
            model.model_dump(include={"role", "arm", "method", "seed"}) | {"languages": scores}
            for model in study.models
            if model.role != "checkpoint" and (scores := run.bits_per_byte(model))
        ],
        "samples": _samples(before, methods),
        "record": history(run),
        "warnings": [*study.warnings, *_grader_warnings(run)],
    }
    if study.variants:
        report["variants"] = _variants(run, before, rescue)
    report["cautions"] = cautions(report)
    # Diverged training gives NaN or Infinity, which JSON does not have.
    return json.loads(json.dumps(report), parse_constant=lambda _: None)


def _grader_warnings(run: RunFolder) -> list[str]:
    found = []
    views = [run, *map(run.variant, run.study.variants)]
    # Variants share probes with the study and with each other, and each must count once.
    probes = {model.probe for view in views for model in view.study.models}
    if changed := sum(len(run.stages[probe].regraded) for probe in probes):
        found.append(
            f"The grader was corrected since this study was scored, and {changed:,} of the stored "
            "completions now have another grade."
        )
    for view, name in [(one, method) for one in views for method in one.methods]:
        stages = [s for model in view.models("after", method=name) for s in view.trainings(model)]
        rewarded = [s for s in stages if any(step.reward is not None for step in s.steps)]
        if len({stage.manifest.grader for stage in rewarded}) > 1:
            found.append(
                f"Some runs of {phrases.method_name(name)} were rewarded by an earlier grader than "
                "the others. Repeat `recovery run`, which trains those again."
            )
    return list(dict.fromkeys(found))


def _bits_per_byte(
    run: RunFolder, arms: dict[str, ModelEntry]
) -> dict[str, dict[str, float]] | None:
    scores = {arm: run.bits_per_byte(model) for arm, model in arms.items()}
    return scores if all(scores.values()) else None


def _method(run: RunFolder, name: str) -> MethodRuns:
    runs, entry = [], run.study.method(name)
    for seed in run.seeds(name):
        arms = run.arms("after", method=name, seed=seed)
        pair = run.pair_of(arms)
        tokens, mixed, seen = {}, {}, set()
        for arm, model in arms.items():
            if arm not in entry.arms:
                tokens[arm] = 0
                continue
            stages = run.trainings(model)
            tokens[arm] = sum(stage.tokens for stage in stages)
            for stage in () if entry.is_pretraining else stages:
                seen.update(stage.read("problems.json", list[str]))
            shares = [stage.facts.mixed_groups for stage in stages]
            if sampled := [share for share in shares if share is not None]:
                mixed[arm] = min(sampled)
        leaked = len(seen.intersection(pair.subject.levels("problem")))
        runs.append(Run(pair, seed, tokens, leaked, mixed or None, _bits_per_byte(run, arms)))
    if entry.is_pretraining:
        return MethodRuns(name, runs, declared=False, is_pretraining=True)
    planned = run.study.recipe.get("posttraining", {}).get("seeds")
    return MethodRuns(
        name,
        runs,
        name in run.study.methods,
        run.study.budget_tokens,
        planned,
        subject_only=entry.arms != ARMS,
    )


def _outcome(before: Pair, after: dict[str, list[Pair]]) -> dict[str, Any]:
    """The deficits and shares on a part of the probe, which gets no verdict of its own."""
    return {
        "before": deficit(before).to_json(),
        "methods": {name: _recovery(before, pairs) for name, pairs in after.items()},
    }


def _recovery(before: Pair, pairs: Sequence[Pair]) -> dict[str, Any]:
    return {
        "after": deficit(*pairs).to_json(),
        "recovered_share": recovered_share(before, pairs).to_json(),
    }


def _first_items(
    run: RunFolder, before: Pair, after: dict[str, list[Pair]], reference: float
) -> dict | None:
    items = run.study.analysis.standard_items
    if len(before.subject.levels("item")) <= items or run.study.training_wordings == "file":
        return None
    first = {name: [pair.first_items(items) for pair in pairs] for name, pairs in after.items()}
    asked = {key: run.study.recipe.get(key, {}) for key in ("problems", "probe")}
    standard = {"problems": ProblemSettings(), "probe": ProbeSettings()}
    asked["probe"] = asked["probe"] | {"items": items}
    is_standard = all(one.model_dump(mode="json") == asked[key] for key, one in standard.items())
    start = before.first_items(items)
    outcome = _outcome(start, first)
    for name, pairs in first.items():
        stages = BothArms([start], start), BothArms(pairs, start)
        outcome["methods"][name]["comparator_damaged"] = is_comparator_damaged(*stages, reference)
    return {"is_standard_probe": is_standard, **outcome}


def _spending(run: RunFolder, method: MethodRuns) -> dict[str, Any]:
    """A chain's sweeps and signal checks belong to its steps, and stand under `steps`."""
    models, entry = run.models("after", method=method.name), run.study.method(method.name)
    spending = {
        "runs": [{"seed": each.seed, "tokens": each.tokens} for each in method.runs],
        "teacher_tokens": max(
            sum(stage.facts.teacher_tokens for stage in run.trainings(model)) for model in models
        ),
    }
    if not entry.steps:
        return spending | _choices(run, run.study.steps(method.name)[0])
    steps = {
        step.name: {
            "budget_tokens": step.budget_tokens,
            "most_tokens": max(stage.tokens for stage in run.step_runs(method.name, step)),
            **_choices(run, step),
        }
        for step in entry.steps
    }
    return spending | {"sweep": None, "signal": None, "steps": steps}


def _choices(run: RunFolder, step: StepEntry) -> dict[str, Any]:
    sweep, signal = read_sweep(run, step), read_signal(run, step)
    return {"sweep": sweep and sweep.model_dump(), "signal": signal and signal.model_dump()}


def _gaps_to_base(base: Results, before: Pair, after: dict[str, list[Pair]]) -> dict[str, Any]:
    def gaps(pairs: list[Pair]) -> dict[str, dict]:
        return {arm: gap([getattr(pair, arm) for pair in pairs], base).to_json() for arm in ARMS}

    return {
        "accuracy": base.accuracy,
        "before": gaps([before]),
        "methods": {name: gaps(pairs) for name, pairs in after.items()},
    }


def _rescue_findings(run: RunFolder, rescue: Rescue) -> dict[str, Any]:
    with_math = rescued_subjects(run)[-1]
    spent = run.training(with_math).facts.tokens
    return rescue.findings(run.study.analysis).to_json() | {"tokens": spent}


def _reference_tokens(run: RunFolder, findings: Findings, rescued: dict | None) -> int | None:
    if findings.reference_is_measured and findings.reference is not None and rescued:
        return rescued["tokens"]
    return run.study.analysis.reference_tokens


def _mistakes(pairs: Sequence[Pair]) -> list[dict[str, Any]]:
    return [kind.to_json() for kind in mistake_rates(pairs)]


def _endpoint(run: RunFolder, name: str) -> dict[str, Any]:
    def results(model: ModelEntry) -> Results:
        return run.stages[model.endpoints[name]].rows()

    def pair(role: str, **fields: Any) -> Pair:
        return Pair(*map(results, run.arms(role, **fields).values()))

    scored = [method for method in run.methods if run.study.method(method).is_plain]
    about, parts = run.study.endpoint_entries[name].model_dump(), endpoint_parts(run, name, scored)
    if any(part["unit"] != "accuracy" for part in parts):
        # Scores of several kinds have no mean.
        return about | {"parts": parts}
    after = {m: [pair("after", method=m, seed=seed) for seed in run.seeds(m)] for m in scored}
    others = run.models("base") + run.models("rescue")
    accuracies = {model.method or model.role: results(model).accuracy for model in others}
    return about | _outcome(pair("before"), after) | {"other_models": accuracies, "parts": parts}


def _variants(run: RunFolder, before: Pair, rescue: Rescue | None) -> dict[str, Any]:
    views = {None: run} | {name: run.variant(name) for name in run.study.variants}
    tried = [(name, view, _method(view, m)) for name, view in views.items() for m in view.methods]
    return compare_variants(tried, before, run.study.analysis, rescue)


def _samples(before: Pair, methods: list[MethodRuns]) -> list[dict]:
    """One prompt for each outcome before post-training, by a rule that cannot pick and choose."""

    def row_of(results: Results, index: int) -> dict[str, Any]:
        return results.row(int(results.keys.order[rank[index]]))

    def completions(pair: Pair, index: int) -> dict[str, dict]:
        rows = {arm: row_of(getattr(pair, arm), index) for arm in ARMS}
        # A model that wrote nothing at all has no column of completions.
        shown = ("completion", "extracted", "correct")
        return {arm: {key: rows[arm].get(key, "") for key in shown} for arm in ARMS}

    rank = np.argsort(before.subject.keys.order)
    subject = before.subject.column("correct")
    comparator = before.comparator.column("correct")[before.comparator.keys.order[rank]]
    formats = before.subject.levels("format")
    samples = []
    outcomes = [~subject & comparator, subject & ~comparator, ~subject & ~comparator]
    for turn, outcome in enumerate([*outcomes, subject & comparator]):
        preferred = outcome & (before.subject.column("format") == formats[turn % len(formats)])
        if outcome.any():
            index = int((preferred if preferred.any() else outcome).argmax())
            row = before.subject.row(index)
            samples.append(
                {key: row[key] for key in ("item", "format", "task", "prompt", "answer")}
                | {"before": completions(before, index)}
                | {"methods": {m.name: completions(m.runs[0].pair, index) for m in methods}}
            )
    return samples
