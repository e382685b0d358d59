"""One point on a method's curve of recovery against tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

from evals.results import Pair
from evals.stats import guards
from evals.stats.cells import BothArms
from evals.stats.findings import Deficit, Difference, Finding, Share
from evals.stats.shares import GapRatio


@dataclass(frozen=True)
class Point(Finding):
    # The tokens are the subject's, averaged over the seeds.
    tokens: float
    items: int
    seeds: int
    # Both deficits are on this point's items, which may be fewer than the probe's.
    before: Deficit
    after: Deficit
    recovered_share: Share
    subject_gain: Difference
    comparator_damaged: bool
    share_with_comparator_held: float | None


def measure_point(tokens: float, before: Pair, after: Sequence[Pair], reference: float) -> Point:
    """Measure a point from one pair for each seed, all on the prompts of `before`."""
    start, end = BothArms([before], before), BothArms(after, before)
    return Point(
        tokens=tokens,
        items=end.gap.items,
        seeds=len(after),
        before=start.deficit(),
        after=end.deficit(),
        recovered_share=GapRatio(start.gap, end.gap).fieller(),
        subject_gain=(end.subject.accuracy - start.subject.accuracy).difference(),
        comparator_damaged=guards.is_comparator_damaged(start, end, reference),
        share_with_comparator_held=guards.held_share(start, end),
    )
