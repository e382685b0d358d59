"""What an analysis finds. Field names are the JSON keys; None is unbounded or undefined."""

import math
from dataclasses import dataclass, fields
from typing import Any, Literal

Interval = tuple[float | None, float | None]
Verdict = Literal["invalid", "no_deficit", "refuted", "supported", "inconclusive"]
GuardStatus = Literal["passed", "fired", "not_checked"]
GuardEffect = Literal["blocks", "cannot_refute", "qualifies", "warns"]
Shape = Literal["bounded", "exclusive", "unbounded"]


class Finding:
    def to_json(self: Any) -> Any:
        """Return plain JSON without NaN or Infinity. shapes.py has its type for each class."""
        return {field.name: _plain(getattr(self, field.name)) for field in fields(self)}


def _plain(value: Any) -> Any:
    if isinstance(value, Finding):
        return value.to_json()
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(entry) for entry in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value


@dataclass(frozen=True)
class Difference(Finding):
    """A paired difference and its item-clustered 95% interval, seed variance included."""

    estimate: float
    ci: Interval


@dataclass(frozen=True)
class Likelihood(Finding):
    """The likelihood endpoint, subject minus comparator. A figure without its column is None."""

    subject_choice_accuracy: float | None
    comparator_choice_accuracy: float | None
    choice_deficit: Difference | None
    logprob_deficit: Difference | None
    # An item is left out if some model gave its answer a probability of zero.
    logprob_items_left_out: int = 0


@dataclass(frozen=True)
class Deficit(Finding):
    """Subject minus comparator at one stage, averaged over the seeds.

    `ci` is the primary interval. The figures over prompts and the sign tests describe a single
    pair of models, so they are None with several seeds; MethodFindings.runs has them per seed.
    """

    subject_accuracy: float
    comparator_accuracy: float
    deficit: float
    ci: Interval
    ci_prompts: Interval | None
    sign_test_p: float | None
    sign_test_items_p: float | None
    only_subject_right: int | None
    only_comparator_right: int | None
    items: int
    prompts: int
    seeds: int
    subject_extraction_rate: float | None
    comparator_extraction_rate: float | None
    likelihood: Likelihood | None


@dataclass(frozen=True)
class Share(Finding):
    """One minus a ratio of two gaps, never clipped. `estimate` is None when the first gap is 0.

    `ci` is Fieller's 95% set. Unless `shape` is "bounded" it is (None, None); an "exclusive" set
    is the whole line except `excluded`. `ci_bootstrap` is None where it was not computed.
    """

    estimate: float | None
    ci: Interval
    shape: Shape
    excluded: Interval | None = None
    ci_bootstrap: Interval | None = None


@dataclass(frozen=True)
class ReferenceTest(Finding):
    """The mean of d_after − (1 − r)·d_before, which is positive when the share is above r.

    `passes` is one-sided at 2.5%, and is False unless the test `applies`: that takes a deficit,
    a reference and more than one seed.
    """

    contrast: float
    ci: Interval
    degrees_of_freedom: float | None
    p_above: float | None
    p_below: float | None
    applies: bool
    passes: bool


@dataclass(frozen=True)
class Guard(Finding):
    """A guard's outcome. `detail` quotes the figures in words, or says which data is missing."""

    status: GuardStatus
    effect: GuardEffect
    figures: dict[str, float | None]
    detail: str


@dataclass(frozen=True)
class RunFindings(Finding):
    seed: int | None
    after: Deficit
    recovered_share: float | None


@dataclass(frozen=True)
class MethodFindings(Finding):
    declared: bool
    subject_only: bool
    after: Deficit
    recovered_share: Share
    log_odds_share: Share
    # This share is of the deficit in the answer's log-probability, if such a deficit was shown.
    logprob_share: Share | None
    subject_gain: Difference
    comparator_gain: Difference
    # H51 asks only whether the estimate is above the reference. That takes a gap and a reference.
    plain_reading: bool | None
    test: ReferenceTest
    # This is None when the reference has no interval.
    test_with_reference_uncertainty: ReferenceTest | None
    # The level is one-sided 2.5% over the number of declared methods, and `test` has to apply.
    below_reference: bool
    # With fewer than three seeds, the result speaks of these runs and not of the method.
    conditional_on_runs: bool
    # This is the standard deviation of the deficit between seeds, if there are several.
    seed_sd: float | None
    runs: tuple[RunFindings, ...]
    guards: dict[str, Guard]
    # Each sentence tells of a run that went over its budget, or trained on probe problems.
    faults: tuple[str, ...]
    # A declared method is judged alone by the study's rules and levels. No other is judged.
    verdict: Verdict | None = None
    # This has each arm's own change in the answer's log-probability, if that was scored.
    logprob_gains: dict[str, Difference] | None = None
    is_pretraining: bool = False
    # This is set where the comparator fell by enough to flatter the share.
    comparator_damaged: bool = False


@dataclass(frozen=True)
class Contrast(Finding):
    """Two methods afterwards. Each difference is the first's figure minus the second's.

    The p-values are two-sided. Only `p_holm` is corrected for the number of pairs.
    """

    first: str
    second: str
    # The deficits are subtracted, so this is positive where the first recovered more.
    difference: Difference
    share_difference: Share
    subject_difference: Difference
    comparator_difference: Difference
    degrees_of_freedom: float | None
    p: float | None
    p_holm: float | None
    # The method that recovered more leads if `p_holm` is under 5%.
    leader: str | None
    # This is set where the subjects make up less than half of that lead.
    lead_from_comparator: bool
    # This names each of the two methods that has fewer than three seeds.
    conditional_on: tuple[str, ...]
    sentence: str = ""


@dataclass(frozen=True)
class Findings(Finding):
    # The reference is None where it was to be measured, and the measurement means nothing.
    reference: float | None
    reference_ci: Interval | None
    reference_is_measured: bool
    before: Deficit
    # A method without a finished run is left out.
    methods: dict[str, MethodFindings]
    contrasts: tuple[Contrast, ...]
    verdict: Verdict
    # These sentences say why the verdict is what it is, and what qualifies it.
    reasons: tuple[str, ...]
    qualifications: tuple[str, ...]
    # This is the plain reading of all declared methods together, or None if any lacks one.
    plain_reading: bool | None


@dataclass(frozen=True)
class RescueFindings(Finding):
    """Recovery pretraining. Each gap is base minus model, so a loss is positive, as published."""

    base_accuracy: float
    without_math_accuracy: float
    with_math_accuracy: float
    gap_without_math: Difference
    gap_with_math: Difference
    # Unless the model without math was significantly behind, the fraction means nothing.
    has_gap: bool
    fraction: Share
