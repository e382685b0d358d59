import math
from itertools import product

import pytest
from pydantic import ValidationError
from pytest import approx

from evals.results import Pair
from evals.stats.analysis import analyse
from evals.stats.inputs import MethodRuns, Run
from evals.stats.settings import AnalysisSettings
from tests.evals.outcomes import SETTINGS, judged, judged_steadily, pair, results, right, steady

BEFORE = pair(0.4, 0.5)
GOOD, MIDDLING, POOR = pair(0.69, 0.7), pair(0.65, 0.7), pair(0.6, 0.7)


def verdict(*methods, before=BEFORE):
    return analyse(before, methods, SETTINGS).verdict


def method(name, after, **options):
    return MethodRuns(name, steady(after), **options)


def fired(findings):
    return {name for name, g in findings.methods["sft"].guards.items() if g.status == "fired"}


@pytest.mark.parametrize(
    ("sft", "grpo", "expected", "plain_reading"),
    [
        (GOOD, GOOD, "supported", True),
        (GOOD, MIDDLING, "inconclusive", True),
        (GOOD, POOR, "refuted", False),
    ],
)
def test_every_method_has_to_pass_and_any_can_refute(sft, grpo, expected, plain_reading):
    found = analyse(BEFORE, [method("sft", sft), method("grpo", grpo)], SETTINGS)
    assert (found.verdict, found.plain_reading) == (expected, plain_reading)
    assert found.reasons[-1].startswith("grpo recovered")


def test_refuting_takes_more_evidence_with_more_methods():
    weak = method("weak", pair(0.636, 0.7))
    assert 0.0125 < analyse(BEFORE, [weak], SETTINGS).methods["weak"].test.p_below < 0.025
    assert verdict(weak) == "refuted"
    assert verdict(weak, method("sft", GOOD)) == "inconclusive"


def test_a_share_equal_to_the_reference_is_not_above_it():
    found = judged_steadily(
        pair(0.3, 0.4), pair(0.63, 0.7), settings=AnalysisSettings(reference=0.3)
    )
    assert found.plain_reading is False


@pytest.mark.parametrize(("tokens", "expected"), [(5000, "supported"), (5001, "invalid")])
def test_one_token_over_the_budget_is_invalid(tokens, expected):
    runs = steady(GOOD, tokens={"subject": 4000, "comparator": tokens})
    assert verdict(MethodRuns("sft", runs, budget_tokens=5000)) == expected


def test_training_on_the_probe_is_invalid_before_anything_else():
    assert judged_steadily(pair(0.5, 0.5), GOOD, probe_problems_trained=1).verdict == "invalid"


@pytest.mark.parametrize("after", [pair(0.9, 0.6), pair(0.6, 0.6), pair(0.4, 0.7)])
def test_a_subject_that_was_ahead_from_the_start_recovers_nothing(after):
    found = judged_steadily(pair(0.6, 0.5), after)
    sft = found.methods["sft"]
    assert found.verdict == "no_deficit" and "ahead from the start" in found.reasons[0]
    assert (sft.plain_reading, sft.test.passes, sft.below_reference) == (None, False, False)


def test_a_handful_of_differing_items_decides_nothing():
    found = judged_steadily(pair(0.4985, 0.5), pair(0.8, 0.7))
    assert found.before.only_comparator_right == 4
    assert found.verdict == "no_deficit" and not found.methods["sft"].test.passes


def test_an_exploratory_method_neither_helps_nor_harms():
    leaky = MethodRuns("extra", steady(POOR, probe_problems_trained=3), declared=False)
    found = analyse(BEFORE, [method("sft", GOOD), leaky], SETTINGS)
    assert found.verdict == "supported"
    assert any("trained on 3" in note for note in found.qualifications)
    assert verdict(method("extra", GOOD, declared=False)) == "inconclusive"


def test_unfinished_methods_decide_nothing():
    assert verdict() == "inconclusive"
    assert verdict(method("sft", GOOD), MethodRuns("grpo", [])) == "inconclusive"
    assert verdict(method("sft", GOOD, planned_seeds=5)) == "inconclusive"
    assert verdict(method("sft", POOR, planned_seeds=5)) == "inconclusive"


def test_seeds_that_disagree_undo_a_pass_and_three_lift_the_label():
    calm = judged(BEFORE, *(pair(p, 0.7) for p in (0.685, 0.69, 0.695)))
    wild = judged(BEFORE, *(pair(p, 0.7) for p in (0.64, 0.69, 0.74)))
    assert (calm.verdict, wild.verdict) == ("supported", "inconclusive")
    assert not calm.methods["sft"].conditional_on_runs
    two = judged(BEFORE, GOOD, GOOD)
    assert "conditional on these runs" in two.qualifications[0]
    assert "separate runs" in two.qualifications[1]


@pytest.mark.parametrize(
    ("after", "share", "with_two"), [(GOOD, "90.0%", "supported"), (POOR, "0.0%", "refuted")]
)
def test_one_seed_keeps_its_figures_and_gets_no_verdict(after, share, with_two):
    one, two = judged(BEFORE, after), judged(BEFORE, after, after)
    alone, twice = one.methods["sft"], two.methods["sft"]
    assert (one.verdict, alone.verdict) == ("inconclusive", "inconclusive")
    assert (two.verdict, twice.verdict) == (with_two, with_two)
    assert (alone.test.applies, alone.test.passes, alone.below_reference) == (False, False, False)
    assert not alone.test_with_reference_uncertainty.passes
    assert alone.recovered_share.ci == approx(twice.recovered_share.ci)
    assert alone.test.p_above == approx(twice.test.p_above)
    assert one.plain_reading == two.plain_reading
    (reason,) = one.reasons
    assert f"recovered {share}" in reason and "at least 3 seeds" in reason


@pytest.mark.parametrize(
    ("single", "repeated", "expected"),
    [(GOOD, GOOD, "inconclusive"), (POOR, GOOD, "inconclusive"), (GOOD, POOR, "refuted")],
)
def test_a_method_with_one_seed_bars_support_and_lets_another_refute(single, repeated, expected):
    assert verdict(MethodRuns("sft", [Run(single)]), method("grpo", repeated)) == expected


def test_one_seed_can_still_be_invalid_or_show_no_deficit():
    assert judged(BEFORE, GOOD, probe_problems_trained=1).verdict == "invalid"
    assert judged(pair(0.5, 0.5), GOOD).verdict == "no_deficit"


def test_guards_without_their_data_are_not_checked():
    guards = judged_steadily(BEFORE, GOOD).methods["sft"].guards
    unchecked = {name for name, guard in guards.items() if guard.status == "not_checked"}
    assert unchecked == {"extraction", "likelihood", "signal", "forgetting"}
    assert {guards[name].status for name in guards.keys() - unchecked} == {"passed"}


@pytest.mark.parametrize(("subject", "held_share"), [(0.4, 0), (0.43, 0.3)])
def test_a_gap_closed_by_damaging_the_comparator_is_blocked(subject, held_share):
    found = judged_steadily(BEFORE, pair(subject, subject + 0.005))
    sft = found.methods["sft"]
    assert sft.test.passes and found.verdict == "inconclusive" and fired(found) == {"damage"}
    assert sft.guards["damage"].figures["share_with_comparator_held"] == approx(held_share)


@pytest.mark.parametrize(
    ("after", "fires", "is_marked"),
    [
        (pair(0.4, 0.5), False, False),
        (pair(0.6, 0.7), False, False),
        (pair(0.42, 0.5), False, False),
        (pair(0.4, 0.48), True, True),
        # Too few prompts for a significant loss, but they are the whole share.
        (pair(0.4, 0.499), False, True),
        (pair(0.48, 0.49), False, True),
    ],
)
def test_a_low_share_fires_the_damage_guard_only_if_the_comparator_fell(after, fires, is_marked):
    found = judged_steadily(BEFORE, after)
    assert ("damage" in fired(found), found.methods["sft"].comparator_damaged) == (fires, is_marked)


@pytest.mark.slow
def test_no_passing_share_escapes_the_damage_guard():
    blocked = 0
    for subject, comparator in product((0.3, 0.4, 0.401, 0.43, 0.447, 0.45), (0.35, 0.44, 0.47)):
        sft = judged_steadily(BEFORE, pair(subject, comparator)).methods["sft"]
        figures = sft.guards["damage"].figures
        is_earned = figures["share_with_comparator_held"] > 0.4706
        if sft.test.passes and not (is_earned and figures["subject_gain_p"] < 0.025):
            blocked += 1
            assert (sft.guards["damage"].status, sft.verdict) == ("fired", "inconclusive")
    assert blocked >= 8


def test_a_gain_that_is_not_significant_is_blocked():
    # Both arms now get quite other prompts right, so the subject's gain drowns in noise.
    after = Pair(results(~right(0.5)), results(~right(0.499)))
    found = judged_steadily(pair(0.48, 0.5), after)
    figures = found.methods["sft"].guards["damage"].figures
    assert figures["share_with_comparator_held"] > 0.9 and figures["subject_gain_p"] > 0.025
    assert found.methods["sft"].test.passes and found.verdict == "inconclusive"


@pytest.mark.parametrize(
    ("unextracted", "expected"),
    [((0.4, 0.48), "inconclusive"), ((0.4, 0.5), "inconclusive"), ((0.9, 1.0), "supported")],
)
def test_a_gap_closed_by_learning_the_format_is_blocked(unextracted, expected):
    extracted = right(unextracted[0]) | ~right(unextracted[1])
    before = Pair(
        results(right(0.4), extracted=extracted), results(right(0.5), extracted=right(1.0))
    )
    found = judged_steadily(before, pair(0.68, 0.7, extracted=(1, 1)))
    assert found.verdict == expected
    assert fired(found) == ({"extraction"} if expected == "inconclusive" else set())


def test_an_extraction_rate_has_to_move_over_two_points():
    found = judged_steadily(pair(0.4, 0.5, extracted=(0.98, 1)), pair(0.6, 0.7, extracted=(1, 1)))
    assert "extraction" not in fired(found)


@pytest.mark.parametrize(("choice", "expected"), [(0.7, "inconclusive"), (0.8, "supported")])
def test_a_widening_forced_choice_deficit_blocks(choice, expected):
    found = judged_steadily(
        pair(0.4, 0.5, choice_correct=(0.7, 0.8)), pair(0.69, 0.7, choice_correct=(choice, 0.9))
    )
    assert found.verdict == expected
    assert fired(found) == ({"likelihood"} if expected == "inconclusive" else set())


def test_the_floor_blocks():
    found = judged_steadily(pair(0.01, 0.06), pair(0.08, 0.085))
    assert (found.verdict, fired(found)) == ("inconclusive", {"floor"})
    assert judged_steadily(pair(0.01, 0.06), pair(0.095, 0.1)).verdict == "supported"


@pytest.mark.parametrize(
    ("after", "mixed", "expected"),
    [(POOR, 0.049, "inconclusive"), (POOR, 0.05, "refuted"), (GOOD, 0.01, "supported")],
)
def test_a_method_without_signal_cannot_refute(after, mixed, expected):
    found = judged_steadily(BEFORE, after, mixed_groups={"subject": mixed, "comparator": 0.5})
    assert found.verdict == expected
    assert ("signal" in fired(found)) == (mixed < 0.05)


def test_a_constant_log_odds_gap_near_the_ceiling_qualifies_the_headline():
    found = judged_steadily(BEFORE, pair(0.927, 0.95))
    assert (found.verdict, fired(found)) == ("supported", {"ceiling"})
    assert found.methods["sft"].log_odds_share.estimate == approx(0, abs=0.01)
    assert any("ceiling guard" in note for note in found.qualifications)
    assert not fired(judged_steadily(BEFORE, pair(0.948, 0.95)))


@pytest.mark.parametrize(("bits", "warns"), [(1.02, False), (1.021, True), (math.nan, True)])
def test_forgetting_only_warns(bits, warns):
    earlier = {"subject": {"polish": 1.0, "english": 1.0}}
    runs = steady(GOOD, bits_per_byte={"subject": {"polish": 0.9, "english": bits}})
    found = analyse(BEFORE, [MethodRuns("sft", runs)], SETTINGS, earlier)
    assert found.verdict == "supported"
    assert any("subject on english" in note for note in found.qualifications) == warns


def test_another_reference_does_not_keep_h51s_interval():
    assert AnalysisSettings().reference_ci == (0.3571, 0.5871)
    own = AnalysisSettings(reference=0.5)
    assert own.reference_ci is None
    assert (
        judged_steadily(BEFORE, GOOD, settings=own).methods["sft"].test_with_reference_uncertainty
        is None
    )
    with pytest.raises(ValidationError, match="still the interval of H51"):
        AnalysisSettings(**AnalysisSettings().model_dump() | {"reference": 0.5})
    with pytest.raises(ValidationError, match="does not contain"):
        AnalysisSettings(reference=0.5, reference_ci=(0.6, 0.7))
