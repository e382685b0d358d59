"""Is one method better than another? A paired test of the deficit left, for each pair of them.

The items are shared, so they are paired. The seeds are not: each method adds its own variance.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from evals.stats.cells import BothArms
from evals.stats.estimates import ALPHA, Estimate, exceeds
from evals.stats.findings import Contrast, Difference, Interval, MethodFindings, Share
from evals.stats.shares import GapRatio
from evals.stats.wording import p_value


def contrasts(
    before: BothArms, after: Mapping[str, BothArms], found: Mapping[str, MethodFindings]
) -> tuple[Contrast, ...]:
    pairs = list(combinations(after, 2))
    gaps = [after[first].gap.against(after[second].gap) for first, second in pairs]
    tests = [gap.test() for gap in gaps]
    corrected = holm([test.two_sided_p for test in tests])
    results = []
    for (first, second), gap, test, p_holm in zip(pairs, gaps, tests, corrected, strict=True):
        subjects, comparators = (
            one.accuracy.against(other.accuracy).difference()
            for one, other in zip(after[first].arms, after[second].arms, strict=True)
        )
        leader = None
        if p_holm is not None and p_holm < 2 * ALPHA:
            leader = first if gap.value > 0 else second
        contrast = Contrast(
            first=first,
            second=second,
            difference=gap.difference(),
            share_difference=_as_share(before.gap, gap),
            subject_difference=subjects,
            comparator_difference=comparators,
            degrees_of_freedom=test.degrees_of_freedom,
            p=test.two_sided_p,
            p_holm=p_holm,
            leader=leader,
            lead_from_comparator=leader is not None and exceeds(0.5, subjects.estimate / gap.value),
            conditional_on=tuple(n for n in (first, second) if found[n].conditional_on_runs),
        )
        results.append(replace(contrast, sentence=_sentence(contrast, found, len(pairs))))
    return tuple(results)


def holm(ps: Sequence[float | None]) -> list[float | None]:
    """Apply Holm's correction. A test without a p-value still counts towards their number."""
    corrected: list[float | None] = [None] * len(ps)
    ranked = sorted((p, index) for index, p in enumerate(ps) if p is not None)
    largest = 0.0
    for rank, (p, index) in enumerate(ranked):
        largest = max(largest, min(1.0, (len(ps) - rank) * p))
        corrected[index] = largest
    return corrected


def _as_share(before: Estimate, difference: Estimate) -> Share:
    """Return how far two shares differ: by −difference / before, one less than GapRatio gives."""

    def lowered(value: float | None) -> float | None:
        return None if value is None else value - 1

    def both(ends: Interval) -> Interval:
        return lowered(ends[0]), lowered(ends[1])

    share = GapRatio(before, difference).fieller()
    excluded = both(share.excluded) if share.excluded else None
    return Share(lowered(share.estimate), both(share.ci), share.shape, excluded)


def _sentence(contrast: Contrast, found: Mapping[str, MethodFindings], pairs: int) -> str:
    ahead, behind, way = contrast.first, contrast.second, 1
    if contrast.difference.estimate < 0:
        ahead, behind, way = behind, ahead, -1
    p = p_value(contrast.p_holm)
    if pairs > 1:
        p += f", corrected for {pairs} pairs"
    size = _points(contrast.difference, way)
    if contrast.leader is None:
        parts = [
            f"No difference was shown between {ahead} and {behind}: in the deficit left, the "
            f"estimate favours {ahead} by {size}, {p}."
        ]
    else:
        parts = [
            f"In the deficit left, {ahead} did better than {behind} by {size}, {p}.",
            f"The subjects alone differ by {_points(contrast.subject_difference, way)}.",
        ]
        if contrast.lead_from_comparator:
            parts.append(f"So most of the lead is that the comparator scores less after {ahead}.")
        if found[ahead].comparator_damaged:
            fall = -100 * found[ahead].comparator_gain.estimate
            parts.append(f"{ahead} damaged its comparator, which fell by {fall:.1f} points.")
    for name in (ahead, behind):
        if found[name].faults:
            parts.append(f"The runs of {name} are invalid.")
        if found[name].subject_only:
            parts.append(f"{name} did not train its comparator.")
    if contrast.conditional_on:
        parts.append(f"This is conditional on the runs of {' and '.join(contrast.conditional_on)}.")
    return " ".join(parts)


def _points(difference: Difference, way: int) -> str:
    low, high = difference.ci
    estimate = f"{100 * way * difference.estimate + 0.0:+.1f} points"
    if low is None or high is None:
        return estimate
    low, high = sorted((100 * way * low, 100 * way * high))
    return f"{estimate} (95%: {low:+.1f} to {high:+.1f})"
