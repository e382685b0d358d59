"""The findings as JSON, in which a report holds them. Their classes explain each key."""

from collections.abc import Sequence
from typing import TypedDict

from evals.stats.findings import GuardEffect, GuardStatus, Shape, Verdict

# An interval has two ends, of which an unbounded one is None.
Ends = Sequence[float | None]


class DifferenceJson(TypedDict):
    estimate: float
    ci: Ends


class LikelihoodJson(TypedDict):
    subject_choice_accuracy: float | None
    comparator_choice_accuracy: float | None
    choice_deficit: DifferenceJson | None
    logprob_deficit: DifferenceJson | None
    logprob_items_left_out: int


class DeficitJson(TypedDict):
    subject_accuracy: float
    comparator_accuracy: float
    deficit: float
    ci: Ends
    ci_prompts: Ends | None
    sign_test_p: float | None
    sign_test_items_p: float | None
    only_subject_right: int | None
    only_comparator_right: int | None
    items: int
    prompts: int
    seeds: int
    subject_extraction_rate: float | None
    comparator_extraction_rate: float | None
    likelihood: LikelihoodJson | None


class ShareJson(TypedDict):
    estimate: float | None
    ci: Ends
    shape: Shape
    excluded: Sequence[float] | None
    ci_bootstrap: Ends | None


class ReferenceTestJson(TypedDict):
    contrast: float
    ci: Ends
    degrees_of_freedom: float | None
    p_above: float | None
    p_below: float | None
    applies: bool
    passes: bool


class GuardJson(TypedDict):
    status: GuardStatus
    effect: GuardEffect
    figures: dict[str, float | None]
    detail: str


class RunJson(TypedDict):
    seed: int | None
    after: DeficitJson
    recovered_share: float | None


class RecoveryJson(TypedDict):
    """A method has these keys, and so has each point of its curve."""

    after: DeficitJson
    recovered_share: ShareJson
    comparator_damaged: bool


class MethodJson(RecoveryJson):
    declared: bool
    subject_only: bool
    log_odds_share: ShareJson
    logprob_share: ShareJson | None
    subject_gain: DifferenceJson
    comparator_gain: DifferenceJson
    plain_reading: bool | None
    test: ReferenceTestJson
    test_with_reference_uncertainty: ReferenceTestJson | None
    below_reference: bool
    conditional_on_runs: bool
    seed_sd: float | None
    runs: list[RunJson]
    guards: dict[str, GuardJson]
    faults: list[str]
    verdict: Verdict | None
    logprob_gains: dict[str, DifferenceJson] | None
    is_pretraining: bool


class PointJson(RecoveryJson):
    tokens: float
    items: int
    seeds: int
    before: DeficitJson
    subject_gain: DifferenceJson
    share_with_comparator_held: float | None


class ContrastJson(TypedDict):
    first: str
    second: str
    difference: DifferenceJson
    share_difference: ShareJson
    subject_difference: DifferenceJson
    comparator_difference: DifferenceJson
    degrees_of_freedom: float | None
    p: float | None
    p_holm: float | None
    leader: str | None
    lead_from_comparator: bool
    conditional_on: list[str]
    sentence: str


class FindingsJson(TypedDict):
    reference: float | None
    reference_ci: Sequence[float] | None
    reference_is_measured: bool
    before: DeficitJson
    methods: dict[str, MethodJson]
    contrasts: list[ContrastJson]
    verdict: Verdict
    reasons: list[str]
    qualifications: list[str]
    plain_reading: bool | None


class RescueJson(TypedDict):
    base_accuracy: float
    without_math_accuracy: float
    with_math_accuracy: float
    gap_without_math: DifferenceJson
    gap_with_math: DifferenceJson
    has_gap: bool
    fraction: ShareJson


class TokenWorthJson(TypedDict):
    method: str
    pretraining: str
    sentence: str
    more_than: float | None
    at_most: float | None
    is_shown: bool


class MistakeRatesJson(TypedDict):
    kind: str
    subject_rate: float
    comparator_rate: float
    deficit: float
    ci: Ends
