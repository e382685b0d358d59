"""The share that a method has to beat: a stated one, or the study's own rescue fraction."""

from dataclasses import dataclass, replace
from typing import Self

from evals.results import Pair, Results
from evals.stats.cells import BothArms
from evals.stats.estimates import TTest, Z
from evals.stats.findings import Interval, RescueFindings
from evals.stats.settings import AnalysisSettings
from evals.stats.shares import GapRatio


class Rescue:
    """H51's measure of recovery pretraining: the subject's gaps to the base after each mix."""

    def __init__(self, base: Results, without_math: Results, with_math: Results) -> None:
        self._models = base, without_math, with_math
        pairs = Pair(base, without_math), Pair(base, with_math)
        self.gap_without, self.gap_with = (BothArms([pair], pairs[0]).gap for pair in pairs)
        self.ratio = GapRatio(self.gap_without, self.gap_with)
        self.has_gap = self.gap_without.test().shows(+1)

    def findings(self, settings: AnalysisSettings) -> RescueFindings:
        base, without_math, with_math = self._models
        return RescueFindings(
            base_accuracy=base.accuracy,
            without_math_accuracy=without_math.accuracy,
            with_math_accuracy=with_math.accuracy,
            gap_without_math=self.gap_without.difference(),
            gap_with_math=self.gap_with.difference(),
            has_gap=self.has_gap,
            fraction=self.ratio.cross_checked(settings.bootstrap_draws, settings.bootstrap_seed),
        )

    def test(self, ratio: GapRatio) -> TTest:
        """Test a share against the fraction, when both were measured on the same items.

        The two are equal where after·gap_without − before·gap_with is zero. Like Fieller's test,
        that has no noisy denominator. Its variance is the delta method's.
        """
        before, after = ratio.before, ratio.after
        deviations = (
            self.gap_without.value * after.item_deviations
            + after.value * self.gap_without.item_deviations
            - self.gap_with.value * before.item_deviations
            - before.value * self.gap_with.item_deviations
        )
        product = after.value * self.gap_without.value - before.value * self.gap_with.value
        # In this unit it is the contrast of a stated reference, after − (1 − r)·before.
        unit = self.gap_without.value
        return replace(after, value=product / unit, item_deviations=deviations / unit).test()


@dataclass(frozen=True)
class Reference:
    # The share is None where it was to be measured and could not be. `missing` then says why.
    share: float | None
    ci: Interval | None = None
    rescue: Rescue | None = None
    missing: str = ""

    @classmethod
    def of(cls, settings: AnalysisSettings, rescue: Rescue | None = None) -> Self:
        if settings.reference != "measured":
            return cls(settings.reference, settings.reference_ci)
        if rescue is None:
            return cls(None, missing="the study has no recovery pretraining or no base model")
        if not rescue.has_gap:
            return cls(None, missing="without math the subject was not clearly behind the base")
        fraction = rescue.ratio.fieller()
        if fraction.shape != "bounded":
            return cls(None, missing="the interval of the rescue fraction is unbounded")
        return cls(fraction.estimate, fraction.ci, rescue)

    @property
    def bar(self) -> float:
        """Return the share, or zero without one: the guards still ask if anything was recovered."""
        return self.share or 0.0

    def test(self, ratio: GapRatio) -> TTest:
        """Return the test that decides. It is positive where the share is above the reference."""
        return self.rescue.test(ratio) if self.rescue else ratio.test(self.bar)

    def test_with_uncertainty(self, ratio: GapRatio) -> TTest | None:
        test = self.test(ratio)
        if self.rescue:
            return test
        # A ratio's interval is lopsided; use the side facing the estimate.
        end = self.ci[1 if test.value > 0 else 0] if self.ci else None
        if end is None:
            return None
        return ratio.test(self.bar, abs(end - self.bar) / Z).no_surer_than(test)
