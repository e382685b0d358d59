"""Feeds a run folder to evals.stats, and collects what it finds as the content of report.json."""

import json
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from data_gen.base.errors import InputError
from data_gen.base.format_version import FORMAT_VERSION
from data_gen.items import ProbeSettings
from data_gen.problems import ProblemSettings
from evals.arms import ARMS
from evals.report import phrases
from evals.report.cautions import cautions
from evals.report.endpoint_parts import endpoint_parts
from evals.report.history import history
from evals.report.sections.loss import describe
from evals.report.variants import compare_variants
from evals.results import Pair, Results
from evals.run_folder.reader import RunFolder
from evals.run_folder.schema import ModelEntry, Signal, Sweep, TrainingFacts
from evals.stats.analysis import analyse, deficit, gap, recovered_share, rescue_fraction
from evals.stats.breakdowns import STRATA, break_down
from evals.stats.inputs import MethodRuns, Run
from evals.stats.location import locate


def gather(run: RunFolder) -> dict[str, Any]:
    study = run.study
    before = run.pair("before")
    methods = [_method(run, name) for name in run.methods]
    findings = analyse(before, methods, study.analysis, _bits_per_byte(run, run.arms("before")))
    found = findings.to_json()
    after = {method.name: [each.pair for each in method.runs] for method in methods}
    base = run.results(run.model("base")) if run.models("base") else None
    origin = {
        "arms_given": bool(study.recipe.get("arms", {}).get("subject", {}).get("checkpoint")),
        "fixed_shots": bool(study.recipe.get("probe", {}).get("fixed_shots")),
        "training_wordings": study.training_wordings,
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
        "reference_tokens": study.analysis.reference_tokens,
        "budget_tokens": study.budget_tokens,
        "first_items": _first_items(run, before, after),
        "spending": {method.name: _spending(run, method) for method in methods},
        "curves": {method.name: _curve(run, before, method) for method in methods},
        "base": None if base is None else _gaps_to_base(base, before, after),
        "rescue": None if base is None else _rescue(run, base),
        "endpoints": endpoints,
        "gsm8k": endpoints.get("gsm8k"),
        "plain_methods": [name for name in run.methods if study.method(name).is_plain],
        "loss": location | {"sentences": describe(found, location)},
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
        report["variants"] = _variants(run, before)
    report["cautions"] = cautions(report)
    # Diverged training gives NaN or Infinity, which JSON does not have.
    return json.loads(json.dumps(report), parse_constant=lambda _: None)


def _grader_warnings(run: RunFolder) -> list[str]:
    found = []
    if changed := sum(len(run.stages[model.probe].regraded) for model in run.study.models):
        found.append(
            f"The grader was corrected since this study was scored, and {changed:,} of the stored "
            "completions now have another grade."
        )
    for name in run.methods:
        stages = [run.training(model) for model in run.models("after", method=name)]
        rewarded = [s for s in stages if any(step.reward is not None for step in s.steps)]
        if len({stage.manifest.grader for stage in rewarded}) > 1:
            found.append(
                f"Some runs of {phrases.method_name(name)} were rewarded by an earlier grader than "
                "the others. Delete their stages to train them again."
            )
    return found


def _bits_per_byte(
    run: RunFolder, arms: dict[str, ModelEntry]
) -> dict[str, dict[str, float]] | None:
    scores = {arm: run.bits_per_byte(model) for arm, model in arms.items()}
    return scores if all(scores.values()) else None


def _method(run: RunFolder, name: str) -> MethodRuns:
    runs, trained = [], run.study.method(name).arms
    for seed in run.seeds(name):
        arms = run.arms("after", method=name, seed=seed)
        pair = run.pair_of(arms)
        tokens, mixed, seen = {}, {}, set()
        for arm, model in arms.items():
            if arm not in trained:
                tokens[arm] = 0
                continue
            stage = run.training(model)
            summary = stage.read("training.json", TrainingFacts)
            # Should the two records disagree, the check of the budget takes the worse.
            tokens[arm] = max([summary.tokens, *(step.tokens for step in stage.steps)])
            seen.update(stage.read("problems.json", list[str]))
            if summary.mixed_groups is not None:
                mixed[arm] = summary.mixed_groups
        leaked = len(seen.intersection(pair.subject.levels("problem")))
        runs.append(Run(pair, seed, tokens, leaked, mixed or None, _bits_per_byte(run, arms)))
    planned = run.study.recipe.get("posttraining", {}).get("seeds")
    return MethodRuns(
        name,
        runs,
        name in run.study.methods,
        run.study.budget_tokens,
        planned,
        subject_only=trained != ARMS,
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


def _first_items(run: RunFolder, before: Pair, after: dict[str, list[Pair]]) -> dict | None:
    items = run.study.analysis.standard_items
    if len(before.subject.levels("item")) <= items or run.study.training_wordings == "file":
        return None
    first = {name: [pair.first_items(items) for pair in pairs] for name, pairs in after.items()}
    asked = {key: run.study.recipe.get(key, {}) for key in ("problems", "probe")}
    standard = {"problems": ProblemSettings(), "probe": ProbeSettings()}
    asked["probe"] = asked["probe"] | {"items": items}
    is_standard = all(one.model_dump(mode="json") == asked[key] for key, one in standard.items())
    return {"is_standard_probe": is_standard, **_outcome(before.first_items(items), first)}


def _spending(run: RunFolder, method: MethodRuns) -> dict[str, Any]:
    stage, sampled = (run.stages.get(f"{kind}.{method.name}") for kind in ("rate", "signal"))
    return {
        "runs": [{"seed": each.seed, "tokens": each.tokens} for each in method.runs],
        "teacher_tokens": max(
            run.training(model).read("training.json", TrainingFacts).teacher_tokens
            for model in run.models("after", method=method.name)
        ),
        "sweep": stage.read("rate.json", Sweep).model_dump() if stage else None,
        "signal": sampled.read("signal.json", Signal).model_dump() if sampled else None,
    }


def _curve(run: RunFolder, before: Pair, method: MethodRuns) -> list[dict]:
    """Each checkpoint, then the end; a point's tokens are the subject's, averaged over seeds."""
    by_seed = [_checkpoints(run, method.name, each.seed) for each in method.runs]
    points: list[dict] = []
    # Seeds may differ in their number of steps, so their checkpoints are matched by rank.
    for seeds in zip(*by_seed, strict=False):
        spent = fmean(_tokens_at(run, arms["subject"]) for arms in seeds)
        if not points or spent > points[-1]["tokens"]:
            points.append(
                {"tokens": spent, **_recovery(before, [run.pair_of(arms) for arms in seeds])}
            )
    spent = fmean(each.tokens["subject"] for each in method.runs if each.tokens)
    end = {"tokens": spent, **_recovery(before, [each.pair for each in method.runs])}
    return [point for point in points if point["tokens"] < spent] + [end]


def _checkpoints(run: RunFolder, method: str, seed: int | None) -> list[dict[str, ModelEntry]]:
    subject, comparator = (
        run.models("checkpoint", arm=arm, method=method, seed=seed) for arm in ARMS
    )
    if run.study.method(method).arms != ARMS:
        return [
            {"subject": one, "comparator": run.model("before", arm="comparator")} for one in subject
        ]
    if [model.step for model in subject] != [model.step for model in comparator]:
        raise InputError(
            f"{run.folder / 'study.json'} lists checkpoints at different steps for the arms of "
            f"{method}, seed {seed}. Repeat `recovery run` to write the file anew."
        )
    return [dict(zip(ARMS, pair, strict=True)) for pair in zip(subject, comparator, strict=True)]


def _tokens_at(run: RunFolder, checkpoint: ModelEntry) -> int:
    stage = run.training(checkpoint)
    for step in stage.steps:
        if step.step == checkpoint.step:
            return step.tokens
    raise InputError(
        f"{stage.folder / 'metrics.jsonl'} has no step {checkpoint.step}, at which "
        f"{checkpoint.probe} was taken. Restore the file from a copy."
    )


def _gaps_to_base(base: Results, before: Pair, after: dict[str, list[Pair]]) -> dict[str, Any]:
    def gaps(pairs: list[Pair]) -> dict[str, dict]:
        return {arm: gap([getattr(pair, arm) for pair in pairs], base).to_json() for arm in ARMS}

    return {
        "accuracy": base.accuracy,
        "before": gaps([before]),
        "methods": {name: gaps(pairs) for name, pairs in after.items()},
    }


def _rescue(run: RunFolder, base: Results) -> dict[str, Any] | None:
    if not run.models("rescue"):
        return None
    without, with_math = (run.model("rescue", method=mix) for mix in ("without_math", "with_math"))
    found = rescue_fraction(base, run.results(without), run.results(with_math), run.study.analysis)
    spent = run.training(with_math).read("training.json", TrainingFacts).tokens
    return found.to_json() | {"tokens": spent}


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


def _variants(run: RunFolder, before: Pair) -> dict[str, Any]:
    views = {None: run} | {name: run.variant(name) for name in run.study.variants}
    tried = [(name, view, _method(view, m)) for name, view in views.items() for m in view.methods]
    return compare_variants(tried, before, run.study.analysis)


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
