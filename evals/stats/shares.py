"""The share of a gap that closed, 1 − after/before: Fieller's set, its test, and the bootstrap.

Fieller's set is every share that the test does not reject. With several seeds the degrees of
freedom change with the share under test, so the set is found by inverting the test numerically.
With one seed that equals the textbook quadratic.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from evals.stats.estimates import (
    ALPHA,
    UNBOUNDED,
    Estimate,
    TTest,
    covariance,
    critical_t,
    exceeds,
    is_constant,
    t_test,
)
from evals.stats.findings import Interval, Share


class GapRatio:
    """A gap before and after. Fieller's set misses with the chance `alpha` on each side."""

    def __init__(self, before: Estimate, after: Estimate, alpha: float = ALPHA) -> None:
        self.before, self.after, self.alpha = before, after, alpha
        self.estimate = 1 - after.value / before.value if before.value else None
        self._before_variance = before.item_variance
        self._after_variance = after.item_variance
        self._seed_variance = after.seed_variance
        self._seeds = after.effective_seeds
        self._covariance = 0.0
        if before.items < 2:
            return
        self._covariance = covariance(before.item_deviations, after.item_deviations)
        if not is_constant(before.item_deviations) and not is_constant(after.item_deviations):
            slope = self._covariance / self._before_variance
            # In lockstep, some share would be tested with no variance at all.
            if is_constant(after.item_deviations - slope * before.item_deviations):
                self._after_variance += after.variance_of_the_unseen

    def test(self, share: float, share_error: float = 0.0) -> TTest:
        """Test after − (1 − share)·before. `share_error` is the share's own standard error."""
        left = 1 - share
        variance = (
            self._after_variance - 2 * left * self._covariance + left**2 * self._before_variance
        )
        return t_test(
            self.after.value - left * self.before.value,
            variance,
            self.before.effective_items,
            self._seed_variance,
            self._seeds,
            known_variance=(share_error * self.before.value) ** 2,
        )

    def fieller(self) -> Share:
        if not math.isfinite(self._before_variance + self._after_variance):
            return Share(self.estimate, UNBOUNDED, "unbounded")
        first_gap = self.before.test()
        if self.estimate is not None and any(first_gap.shows(way, self.alpha) for way in (-1, 1)):
            ends = _ends(self._rejection, self.estimate)
            if ends:
                return Share(self.estimate, ends, "bounded")
        worst = self._most_rejected()
        if worst is not None and self._rejection(worst) > 0:
            ends = _ends(self._rejection, worst)
            if ends:
                return Share(self.estimate, UNBOUNDED, "exclusive", excluded=ends)
        return Share(self.estimate, UNBOUNDED, "unbounded")

    def cross_checked(self, draws: int, seed: int) -> Share:
        return replace(self.fieller(), ci_bootstrap=self.bootstrap(draws, seed))

    def bootstrap(self, draws: int, seed: int) -> Interval | None:
        """Return percentiles over resampled items and, independently, resampled training seeds.

        The result is None where resampling has no variation to work with.
        """
        items, seeds = self.before.items, self.after.seeds
        # One complex number holds both of an item's deviations, so that they are drawn together.
        deviations = self.before.item_deviations + 1j * self.after.item_deviations  # [item]
        if self.estimate is None:
            return UNBOUNDED
        if is_constant(self.before.item_deviations) or is_constant(self.after.item_deviations):
            return None
        if self.before.worth:
            # The jackknife's deviations do not add up to zero.
            deviations -= deviations.mean()
        # Items fall into few patterns of outcomes. Drawing how often each pattern occurs is the
        # same as drawing items, at a cost that does not grow with their number.
        patterns, counts = np.unique(deviations, return_counts=True)
        generator = np.random.default_rng(seed)
        batch = max(1, 2_000_000 // len(patterns))
        shifts = np.concatenate(
            [
                generator.multinomial(items, counts / items, min(batch, draws - done)) @ patterns
                for done in range(0, draws, batch)
            ]
        )
        before = self.before.value + shifts.real / items  # [draw]
        after = self.after.value + shifts.imag / items
        if seeds > 1:
            drawn = generator.choice(self.after.seed_deviations, (draws, seeds)).mean(axis=1)
            # Resampling S values understates their variance by (S − 1)/S.
            after += drawn * math.sqrt(seeds / (seeds - 1))
        # A draw whose first gap vanished or changed sign has no share; it counts as extreme.
        lost = before * np.sign(self.before.value) < 1e-12
        with np.errstate(divide="ignore", invalid="ignore"):
            shares = 1 - after / before
        low = float(np.quantile(np.where(lost, -np.inf, shares), ALPHA, method="lower"))
        high = float(np.quantile(np.where(lost, np.inf, shares), 1 - ALPHA, method="higher"))
        if math.isinf(low) or math.isinf(high):
            return UNBOUNDED
        return (low, high) if exceeds(high, low) else None

    def _rejection(self, share: float) -> float:
        """Return a number that is positive where the test rejects the share."""
        test = self.test(share)
        if test.degrees_of_freedom is None:
            return -1.0
        return abs(test.value) / test.error - critical_t(test.degrees_of_freedom, self.alpha)

    def _most_rejected(self) -> float | None:
        """Return the share at which the statistic peaks, along Σ⁻¹·(after, before)."""
        after, before = self.after.value, self.before.value
        on_after = self._before_variance * after - self._covariance * before
        on_before = (self._after_variance + self._seed_variance) * before - self._covariance * after
        return 1 + on_before / on_after if on_after else None


def _ends(function: Callable[[float], float], start: float) -> tuple[float, float] | None:
    """Find where the function changes sign on either side of `start`."""
    inside = function(start) > 0
    ends = []
    for direction in (-1, 1):
        near = start
        for doubling in range(-6, 40):
            far = start + direction * 2.0**doubling
            if (function(far) > 0) != inside:
                ends.append(float(brentq(function, near, far, xtol=1e-13)))
                break
            near = far
        else:
            return None
    return ends[0], ends[1]
