"""The verdict over the declared methods, with its reasons and what qualifies it."""

from collections.abc import Mapping, Sequence

from evals.stats.estimates import FEWEST_DIFFERING_ITEMS
from evals.stats.findings import Deficit, GuardEffect, MethodFindings, Verdict
from evals.stats.inputs import MethodRuns
from evals.stats.reference import Reference
from evals.stats.thresholds import FEWEST_SEEDS, FEWEST_TESTED_SEEDS
from evals.stats.wording import p_value, share_text


def faults(method: MethodRuns) -> tuple[str, ...]:
    """Describe each run that went over its budget or trained on the probe's problems."""
    found = []
    for run in method.runs:
        name = method.name if run.seed is None else f"{method.name} (seed {run.seed})"
        for arm, tokens in (run.tokens or {}).items():
            if method.budget_tokens is not None and tokens > method.budget_tokens:
                found.append(
                    f"{name} spent {tokens:,} tokens on the {arm}, over the budget of "
                    f"{method.budget_tokens:,}."
                )
        if run.probe_problems_trained:
            found.append(
                f"{name} trained on {run.probe_problems_trained:,} of the probe's problems."
            )
    return tuple(found)


def is_finished(method: MethodRuns) -> bool:
    return len(method.runs) >= (method.planned_seeds or 1)


def shows_deficit(before: Deficit) -> bool:
    return before.ci[1] is not None and before.ci[1] < 0


def decide(
    before: Deficit,
    differing_items: int,
    declared: Sequence[MethodRuns],
    found: Mapping[str, MethodFindings],
    reference: Reference,
) -> tuple[Verdict, list[str]]:
    """Return the first verdict that applies to the declared methods, and the reasons for it."""
    broken = [fault for method in declared for fault in faults(method)]
    if broken:
        return "invalid", broken
    if not shows_deficit(before):
        return "no_deficit", [_no_deficit(before)]
    if not declared:
        return "inconclusive", ["The subject is behind, and there is no declared method to judge."]
    if differing_items < FEWEST_DIFFERING_ITEMS:
        return "inconclusive", [
            f"The arms differed on only {differing_items} items to begin with, too few for any "
            "test. Score more items."
        ]
    if reference.share is None:
        return "inconclusive", [f"There is no measured reference to beat, as {reference.missing}."]
    bar = share_text(reference.share)
    finished = {method.name: found[method.name] for method in declared if is_finished(method)}
    refuting = [
        f"{_recovered(name, method)}, significantly less than {bar} "
        f"(one-sided {p_value(method.test.p_below)})."
        for name, method in finished.items()
        if method.below_reference and not _fired(method, "cannot_refute")
    ]
    if refuting:
        return "refuted", refuting
    obstacles = [
        f"{method.name} has finished {len(method.runs)} of {method.planned_seeds or 1} seeds."
        for method in declared
        if not is_finished(method)
    ]
    obstacles += [doubt for method in declared for doubt in method.doubts]
    for name, method in finished.items():
        obstacles += _obstacles(name, method, bar)
    if obstacles:
        return "inconclusive", obstacles
    return "supported", [
        f"{_recovered(name, method)}, significantly more than {bar} "
        f"(one-sided {p_value(method.test.p_above)}), and no guard blocks."
        for name, method in finished.items()
    ]


def qualifications(name: str, method: MethodFindings) -> list[str]:
    """List what a reader must know of a method's figures, whatever the verdict is."""
    notes = []
    if method.subject_only:
        notes.append(
            f"{name} trained only the subject, so its share also counts what the same training "
            "would have given the comparator."
        )
    if not method.declared:
        if not method.is_pretraining:
            notes.append(f"{name} is exploratory: the verdict does not cover it.")
        notes += method.faults
        # No verdict speaks for it, and wrecking both arms also closes the gap.
        if method.plain_reading and (blocks := _fired(method, "blocks")):
            notes.append(f"The share of {name} is no sign of recovery, as {blocks[0]}")
    if method.conditional_on_runs:
        seeds = "one seed" if len(method.runs) == 1 else f"{len(method.runs)} seeds"
        notes.append(
            f"{name} has {seeds}, so its result is conditional on these runs; it takes "
            f"{FEWEST_SEEDS} to speak of the method."
        )
    if len(method.runs) > 1 and all(run.after == method.runs[0].after for run in method.runs):
        notes.append(
            f"All seeds of {name} gave the same figures; check that they are separate runs."
        )
    agreeing = all(
        r.after.only_subject_right == r.after.only_comparator_right == 0 for r in method.runs
    )
    if agreeing and 0 < method.after.subject_accuracy < 1:
        notes.append(
            f"After {name} the arms agree on every prompt; check that they are two models."
        )
    if method.test.passes:
        wider = method.test_with_reference_uncertainty
        if wider and not wider.passes:
            notes.append(f"{name} does not pass once the reference's own uncertainty is counted.")
        unchecked = [
            guard_name
            for guard_name, guard in method.guards.items()
            if guard.status == "not_checked" and guard.effect == "blocks"
        ]
        if unchecked:
            notes.append(f"For {name}, these guards lack their data: {', '.join(unchecked)}.")
    for effect in ("qualifies", "warns"):
        notes += [f"For {name}, {sentence}" for sentence in _fired(method, effect)]
    return notes


def _recovered(name: str, method: MethodFindings) -> str:
    return f"{name} recovered {share_text(method.recovered_share.estimate)}"


def _obstacles(name: str, method: MethodFindings, bar: str) -> list[str]:
    recovered = _recovered(name, method)
    if len(method.runs) < FEWEST_TESTED_SEEDS:
        return [
            f"{recovered}, but with one seed that may be the luck of a run, so it is not tested "
            f"against {bar}. Train it with at least {FEWEST_SEEDS} seeds."
        ]
    if method.test.passes:
        return [f"{recovered} and passes, but {why}" for why in _fired(method, "blocks")]
    if method.below_reference:
        return [
            f"{recovered}, less than {bar}, but cannot refute, as {why}"
            for why in _fired(method, "cannot_refute")
        ]
    return [
        f"{recovered}, which is not significantly more than {bar} (one-sided "
        f"{p_value(method.test.p_above)}), nor far enough below to refute."
    ]


def _no_deficit(before: Deficit) -> str:
    low, high = before.ci
    if low is None or high is None:
        return "One item is too few to show a deficit."
    figures = f"{100 * before.deficit:+.1f} points (95%: {100 * low:+.1f} to {100 * high:+.1f})"
    if low > 0:
        return f"The subject was ahead from the start, by {figures}: there is nothing to recover."
    return f"The deficit before post-training, {figures}, is not significantly below zero."


def _fired(method: MethodFindings, effect: GuardEffect) -> list[str]:
    return [
        f"the {name} guard fired. {guard.detail}"
        for name, guard in method.guards.items()
        if guard.status == "fired" and guard.effect == effect
    ]
