"""Means with item-clustered errors, and the variance between training seeds.

An Estimate carries each item's deviation along with its value, so a difference or any other
linear combination of estimates is paired by construction.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from evals.stats.findings import Difference, Interval

ALPHA = 0.025
Z = float(special.ndtri(1 - ALPHA))
UNBOUNDED: Interval = (None, None)
# With fewer, not even items that all point the same way reach 2.5% in an exact test.
FEWEST_DIFFERING_ITEMS = 6
# This is far below the spread that one differing prompt causes, and far above rounding error.
_NO_SPREAD = 1e-12


@dataclass(frozen=True, eq=False)
class Estimate:
    """A mean, with how far each item and each training seed lies from it."""

    value: float
    item_deviations: np.ndarray  # [item]
    # A lone zero broadcasts against any number of seeds.
    seed_deviations: np.ndarray  # [seed]
    # The range of an accuracy limits what unseen items could do.
    is_accuracy: bool = True
    # Where items differ in size, this many equal ones would tell as much about the variance.
    worth: float | None = None
    # In a difference of two methods, the second has seeds of its own.
    rival_seed_deviations: np.ndarray | None = None

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(
            self.value - other.value,
            self.item_deviations - other.item_deviations,
            self.seed_deviations - other.seed_deviations,
            self.is_accuracy and other.is_accuracy,
            min(filter(None, (self.worth, other.worth)), default=None),
        )

    def against(self, rival: "Estimate") -> "Estimate":
        """Subtract another method's estimate, which has the same items but seeds of its own."""
        difference = self - replace(rival, seed_deviations=np.zeros(1))
        return replace(difference, rival_seed_deviations=rival.seed_deviations)

    @property
    def items(self) -> int:
        return len(self.item_deviations)

    @property
    def effective_items(self) -> float:
        return self.worth or self.items

    @property
    def seeds(self) -> int:
        return len(self.seed_deviations)

    @property
    def seed_sd(self) -> float | None:
        return float(self.seed_deviations.std(ddof=1)) if self.seeds > 1 else None

    @property
    def seed_variance(self) -> float:
        return sum(variance for variance, _ in self._seed_terms())

    @property
    def effective_seeds(self) -> float:
        """Return how many seeds of one method would tell as much about `seed_variance`."""
        doubt = sum(variance**2 / (seeds - 1) for variance, seeds in self._seed_terms())
        return 1 + self.seed_variance**2 / doubt if doubt else self.seeds

    def _seed_terms(self) -> list[tuple[float, int]]:
        """For each method with several seeds, give the variance of their mean and their number."""
        return [
            (float(deviations.var(ddof=1)) / len(deviations), len(deviations))
            for deviations in (self.seed_deviations, self.rival_seed_deviations)
            if deviations is not None and len(deviations) > 1
        ]

    @property
    def item_variance(self) -> float:
        if is_constant(self.item_deviations):
            return self.variance_of_the_unseen
        variance = covariance(self.item_deviations, self.item_deviations)
        # One odd item must not give a narrower interval than none does.
        odd = np.abs(self.item_deviations - np.median(self.item_deviations)) > _NO_SPREAD
        if self.is_accuracy and np.count_nonzero(odd) < FEWEST_DIFFERING_ITEMS:
            return max(variance, self.variance_of_the_unseen)
        return variance

    @property
    def variance_of_the_unseen(self) -> float:
        """Stand in for a sample variance of zero, which would claim certainty.

        After n items that all agree, up to 1 − 0.025^(1/n) of all items may still differ (the exact
        binomial bound), each by as much as an accuracy allows. This variance gives that interval.
        """
        if self.items < 2 or not self.is_accuracy:
            return math.inf
        reach = (1 - ALPHA ** (1 / self.items)) * (1 + abs(self.value))
        return (reach / critical_t(self.items - 1)) ** 2

    def test(self) -> "TTest":
        items, seeds = self.effective_items, self.effective_seeds
        return t_test(self.value, self.item_variance, items, self.seed_variance, seeds)

    def difference(self) -> Difference:
        return Difference(self.value, self.test().ci)

    @property
    def ci_within_range(self) -> Interval:
        """Return the interval of a gap between two models, within ±1 if it is one of accuracy."""
        return within_range(self.test().ci) if self.is_accuracy else self.test().ci


@dataclass(frozen=True)
class TTest:
    """Student's test of a value against zero. Without degrees of freedom it shows nothing."""

    value: float
    error: float
    degrees_of_freedom: float | None

    @property
    def ci(self) -> Interval:
        return self.interval(ALPHA)

    def interval(self, alpha: float) -> Interval:
        """Return the interval that misses with the chance `alpha` on each side."""
        if self.degrees_of_freedom is None:
            return UNBOUNDED
        reach = critical_t(self.degrees_of_freedom, alpha) * self.error
        return self.value - reach, self.value + reach

    def p(self, direction: int) -> float | None:
        """Return the one-sided p-value for the value being above (+1) or below (−1) zero."""
        if self.degrees_of_freedom is None:
            return None
        return float(special.stdtr(self.degrees_of_freedom, -direction * self.value / self.error))

    @property
    def two_sided_p(self) -> float | None:
        p = self.p(+1 if self.value > 0 else -1)
        return None if p is None else 2 * p

    def shows(self, direction: int, alpha: float = ALPHA) -> bool:
        p = self.p(direction)
        return p is not None and p < alpha

    def no_surer_than(self, other: "TTest") -> "TTest":
        """Limit this test, which is `other` with a known variance added, to `other`'s certainty.

        With few seeds that variance can raise Satterthwaite's degrees of freedom by enough to make
        the result surer, which more doubt must never do.
        """
        if self.degrees_of_freedom is None or other.degrees_of_freedom is None:
            return self
        tails = [
            special.stdtr(t.degrees_of_freedom, -abs(t.value) / t.error) for t in (self, other)
        ]
        reach = critical_t(self.degrees_of_freedom) * self.error
        if tails[0] < tails[1] or reach < critical_t(other.degrees_of_freedom) * other.error:
            return TTest(self.value, self.error, other.degrees_of_freedom)
        return self


def t_test(
    value: float,
    item_variance: float,
    items: float,
    seed_variance: float,
    seeds: float,
    known_variance: float = 0.0,
) -> TTest:
    """Add up variances of the mean, and give them Satterthwaite's degrees of freedom."""
    variance = item_variance + seed_variance + known_variance
    if not 0 < variance < math.inf:
        return TTest(value, math.inf, None)
    doubt = item_variance**2 / (items - 1) + seed_variance**2 / max(seeds - 1, 1)
    return TTest(value, math.sqrt(variance), variance**2 / doubt if doubt else math.inf)


def critical_t(degrees_of_freedom: float, alpha: float = ALPHA) -> float:
    return float(special.stdtrit(degrees_of_freedom, 1 - alpha))


def within_range(ci: Interval) -> Interval:
    """Cut an interval off at ±1, since no two accuracies differ by more."""
    low, high = ci
    return UNBOUNDED if low is None or high is None else (max(low, -1.0), min(high, 1.0))


def is_constant(deviations: np.ndarray) -> bool:
    return float(np.abs(deviations).max()) < _NO_SPREAD


def covariance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the covariance of two means, from their items' deviations."""
    return float((first * second).sum()) / (len(first) * (len(first) - 1))


def item_mean(
    values: np.ndarray,  # [seed, prompt]
    item_index: np.ndarray,  # [prompt]
    is_accuracy: bool = True,
    weights: np.ndarray | None = None,  # [prompt]
) -> Estimate:
    """Estimate the mean over all prompts, with the item as the sampling unit.

    When every item has as many prompts, the deviations are those of the item means. Otherwise they
    are the jackknife's, so that the value stays the accuracy over all prompts. A large item pulls
    the mean towards itself, and only leaving it out shows how far it lies from the others.
    """
    if weights is not None:
        # A weighted mean is a ratio of sums, whose error is that of the weighted residuals.
        shares = weights / weights.mean()
        value = float((values * shares).mean())
        return replace(item_mean((values - value) * shares, item_index, False), value=value)
    seeds, prompts = values.shape
    sizes = np.bincount(item_index)  # [item]
    sums = np.bincount(item_index, weights=values.sum(axis=0)) / seeds  # [item]
    value = float(values.sum()) / values.size
    seed_means = values.sum(axis=1) / prompts  # [seed]
    residuals, items = sums - value * sizes, len(sizes)
    if sizes.min() == sizes.max():
        return Estimate(value, residuals * (items / prompts), seed_means - value, is_accuracy)
    deviations = residuals * (items - 1) / (prompts - sizes)
    worth = 1 + _jackknife_freedom(sizes / prompts)
    return Estimate(value, deviations, seed_means - value, is_accuracy, worth)


def _jackknife_freedom(shares: np.ndarray) -> float:
    """Return Satterthwaite's degrees of freedom for items with these shares of the prompts.

    The item means are taken as independent and equally variable. The residuals of items g and h
    then have the covariance δ + u_g + u_h, and the jackknife weighs their squares by b.
    """
    b, u = (shares / (1 - shares)) ** 2, (shares @ shares) / 2 - shares
    trace = b @ (1 + 2 * u)
    squares = b**2 @ (1 + 4 * u) + 2 * b.sum() * (b @ u**2) + 2 * (b @ u) ** 2
    return max(float(trace**2 / squares), 1.0)


def log_odds(accuracy: Estimate, prompts: int) -> Estimate:
    """Transform by the delta method. An accuracy of 0 or 1 is moved half a prompt inwards."""
    p = min(max(accuracy.value, 0.5 / prompts), 1 - 0.5 / prompts)
    slope = 1 / (p * (1 - p))
    return Estimate(
        math.log(p / (1 - p)),
        accuracy.item_deviations * slope,
        accuracy.seed_deviations * slope,
        is_accuracy=False,
        worth=accuracy.worth,
    )


def sign_test(positive: int, negative: int) -> float:
    """Return the exact two-sided p-value. Ties carry no information, so they are not counted."""
    if positive == negative:
        return 1.0
    fewer, more = sorted((positive, negative))
    return min(1.0, 2 * float(special.betainc(more, fewer + 1, 0.5)))


def exceeds(value: float, threshold: float) -> bool:
    """Say whether it is strictly above. Ratios of counts can tie, and a tie must not round up."""
    return value > threshold + 1e-12
