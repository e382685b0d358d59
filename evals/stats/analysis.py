"""From matched results to findings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from data_gen.base.errors import InputError
from evals.arms import ARMS
from evals.results import Pair, Results
from evals.stats import guards, verdict
from evals.stats.cells import BothArms, Scores
from evals.stats.contrasts import contrasts
from evals.stats.estimates import (
    ALPHA,
    FEWEST_DIFFERING_ITEMS,
    UNBOUNDED,
    TTest,
    exceeds,
)
from evals.stats.findings import (
    Deficit,
    Difference,
    Findings,
    MethodFindings,
    ReferenceTest,
    RunFindings,
    Share,
)
from evals.stats.inputs import BitsPerByte, MethodRuns
from evals.stats.reference import Reference, Rescue
from evals.stats.settings import AnalysisSettings
from evals.stats.shares import GapRatio
from evals.stats.thresholds import FEWEST_SEEDS, FEWEST_TESTED_SEEDS

_MEASURED = (
    "The reference is this study's own rescue fraction. It rests on one run of each mix, so the "
    "verdict is conditional on those runs."
)


def analyse(
    before: Pair,
    methods: Sequence[MethodRuns],
    settings: AnalysisSettings,
    bits_per_byte_before: BitsPerByte | None = None,
    rescue: Rescue | None = None,
) -> Findings:
    """Work out every figure, guard and verdict. `rescue` is on the same prompts as `before`."""
    names = [method.name for method in methods]
    if len(set(names)) < len(names):
        raise InputError(f"The methods {names} repeat a name; give seeds as runs of one method.")
    stage = BothArms([before], before)
    first = stage.deficit()
    differing_items = int(np.count_nonzero(stage.item_sums))
    declared = [method for method in methods if method.declared]
    reference = Reference.of(settings, rescue)
    has_deficit = verdict.shows_deficit(first) and differing_items >= FEWEST_DIFFERING_ITEMS
    start = _Start(
        stage,
        bits_per_byte_before,
        reference,
        testable=has_deficit and reference.share is not None,
        refuting_alpha=ALPHA / max(len(declared), 1),
    )
    found, stages, unchanged = {}, {}, []
    for method in (method for method in methods if method.runs):
        after = stages[method.name] = BothArms([run.pair for run in method.runs], before)
        found[method.name] = _judge(method, after, start, settings)
        unchanged += _unchanged_arms(method, stage, after)
    outcome, reasons = verdict.decide(first, differing_items, declared, found, reference)
    for method in (method for method in declared if method.runs):
        own, _ = verdict.decide(first, differing_items, [method], found, reference)
        found[method.name] = replace(found[method.name], verdict=own)
    readings = [
        found[method.name].plain_reading if verdict.is_finished(method) else None
        for method in declared
    ]
    qualifications = [_MEASURED] if reference.rescue else []
    for name, judged in found.items():
        qualifications += verdict.qualifications(name, judged)
    qualifications += unchanged
    qualifications += [note for method in methods for note in method.notes]
    qualifications += _impossible_answers(first, found)
    return Findings(
        reference=reference.share,
        reference_ci=reference.ci,
        reference_is_measured=settings.reference == "measured",
        before=first,
        methods=found,
        contrasts=contrasts(stage, stages, found),
        verdict=outcome,
        reasons=tuple(reasons),
        qualifications=tuple(qualifications),
        plain_reading=all(readings) if readings and None not in readings else None,
    )


def deficit(*pairs: Pair) -> Deficit:
    """Return the subject's accuracy minus the comparator's, given one pair for each seed."""
    return BothArms(pairs, pairs[0]).deficit()


def recovered_share(before: Pair, after: Sequence[Pair]) -> Share:
    """Return the share with Fieller's interval alone. `after` has one pair for each seed."""
    return GapRatio(BothArms([before], before).gap, BothArms(after, before).gap).fieller()


def gap(models: Sequence[Results], base: Results) -> Difference:
    """Return one model's accuracy minus that of `base`. `models` has an entry for each seed."""
    return Scores.of(models, base).minus(Scores.of([base], base)).difference()


@dataclass(frozen=True)
class _Start:
    """The arms before post-training, and all else that every method is judged against."""

    stage: BothArms
    bits_per_byte: BitsPerByte | None
    reference: Reference
    # Without a deficit the contrast's sign says nothing about the share.
    testable: bool
    refuting_alpha: float


def _judge(
    method: MethodRuns, after: BothArms, start: _Start, settings: AnalysisSettings
) -> MethodFindings:
    before, reference = start.stage, start.reference.bar
    ratio = GapRatio(before.gap, after.gap)
    test, doubted = start.reference.test(ratio), start.reference.test_with_uncertainty(ratio)
    pooled = after.deficit()
    each = [pooled] if len(method.runs) == 1 else [deficit(run.pair) for run in method.runs]
    is_readable = before.gap.value < 0 and start.reference.share is not None
    testable = start.testable and len(method.runs) >= FEWEST_TESTED_SEEDS
    logprob_share, logprob_gains = _logprob_recovery(before, after)
    return MethodFindings(
        declared=method.declared,
        subject_only=method.subject_only,
        after=pooled,
        recovered_share=ratio.cross_checked(settings.bootstrap_draws, settings.bootstrap_seed),
        log_odds_share=_log_odds_share(before, after),
        logprob_share=logprob_share,
        subject_gain=(after.subject.accuracy - before.subject.accuracy).difference(),
        comparator_gain=(after.comparator.accuracy - before.comparator.accuracy).difference(),
        plain_reading=exceeds(ratio.estimate or 0.0, reference) if is_readable else None,
        test=_reported(test, testable),
        test_with_reference_uncertainty=_reported(doubted, testable) if doubted else None,
        below_reference=testable and test.shows(-1, start.refuting_alpha),
        conditional_on_runs=len(method.runs) < FEWEST_SEEDS,
        seed_sd=after.gap.seed_sd,
        runs=tuple(
            RunFindings(
                run.seed, one, 1 - one.deficit / before.gap.value if before.gap.value else None
            )
            for run, one in zip(method.runs, each, strict=True)
        ),
        guards={
            "damage": guards.damage(before, after, reference),
            "extraction": guards.extraction(before, after, reference),
            "likelihood": guards.likelihood(before, after),
            "floor": guards.floor(after),
            "signal": guards.signal(method.runs),
            "ceiling": guards.ceiling(before, after, reference),
            "forgetting": guards.forgetting(start.bits_per_byte, method.runs),
        },
        faults=verdict.faults(method),
        logprob_gains=logprob_gains,
        is_pretraining=method.is_pretraining,
        comparator_damaged=guards.is_comparator_damaged(before, after, reference),
    )


def _unchanged_arms(method: MethodRuns, before: BothArms, after: BothArms) -> list[str]:
    """Point out each arm that did not change: a copy of its earlier file would pass for trained."""
    return [
        f"After {method.name} the {arm} is right on exactly the prompts that it was before; check "
        "that it was trained."
        for arm, old, new in zip(ARMS, before.arms, after.arms, strict=True)
        if 0 < old.accuracy.value < 1
        and (old.correct == new.correct).all()
        and not (method.subject_only and arm == "comparator")
    ]


def _impossible_answers(first: Deficit, methods: dict[str, MethodFindings]) -> list[str]:
    stages = {"Before post-training": first} | {f"After {n}": m.after for n, m in methods.items()}
    return [
        f"{when}, {count:,} of {found.items:,} items have an answer whose log-probability is not "
        "finite. The log-probability deficit leaves them out, and so may be biased."
        for when, found in stages.items()
        if found.likelihood and (count := found.likelihood.logprob_items_left_out)
    ]


def _log_odds_share(before: BothArms, after: BothArms) -> Share:
    ratio = GapRatio(before.log_odds_gap, after.log_odds_gap)
    # At 0% or 100% the log-odds are infinite. The estimate then rests on a convention, and the
    # delta method would report no error for that arm.
    if any(arm.accuracy.value in (0, 1) for arm in (*before.arms, *after.arms)):
        return Share(ratio.estimate, UNBOUNDED, "unbounded")
    return ratio.fieller()


def _logprob_recovery(
    before: BothArms, after: BothArms
) -> tuple[Share | None, dict[str, Difference] | None]:
    """Return the recovered share and each arm's own gain, all on the same items."""
    if not (before.has("answer_logprob") and after.has("answer_logprob")):
        return None, None
    left_out = before.impossible | after.impossible
    first, second = (stage.logprob_gap(left_out) for stage in (before, after))
    if first is None or second is None:
        return None, None
    gains = {
        arm: new.without(left_out).minus(old.without(left_out), "answer_logprob").difference()
        for arm, old, new in zip(ARMS, before.arms, after.arms, strict=True)
    }
    share = GapRatio(first, second).fieller() if first.test().shows(-1) else None
    return share, gains


def _reported(test: TTest, testable: bool) -> ReferenceTest:
    return ReferenceTest(
        contrast=test.value,
        ci=test.ci,
        degrees_of_freedom=test.degrees_of_freedom,
        p_above=test.p(+1),
        p_below=test.p(-1),
        applies=testable,
        passes=testable and test.shows(+1),
    )
