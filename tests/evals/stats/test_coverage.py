"""The quick form of benchmarks/coverage.py. Bounds allow three standard errors of simulation."""

from dataclasses import replace

import pytest

from benchmarks.coverage import (
    FAR_ABOVE,
    LARGE_DEFICIT,
    MANY_ITEMS,
    UNEQUAL,
    World,
    broken_promises,
    simulate,
)

pytestmark = pytest.mark.slow


def test_intervals_cover_with_correlated_formats_where_those_over_prompts_do_not():
    rates = simulate(World(on_item=0.95, deficit=-0.08), 500)
    assert 0.92 <= rates["deficit"] <= 0.98 and 0.92 <= rates["Fieller"] <= 0.98
    assert rates["supported"] <= 0.046
    assert rates["deficit over prompts"] < 0.9


@pytest.mark.parametrize("lead", [0, FAR_ABOVE])
def test_default_settings_hold_false_verdicts_down_where_the_test_applies(lead):
    world = replace(LARGE_DEFICIT, lead=lead)
    rates = simulate(world, 250)
    assert rates["tested"] > 0.99 and broken_promises(world, rates, 250) == []


def test_the_method_that_is_far_above_leaves_the_verdict_to_the_other():
    assert simulate(replace(LARGE_DEFICIT, lead=FAR_ABOVE, share=1), 20)["supported"] > 0.9


def test_five_seeds_cover_the_share_and_one_does_not_and_gets_no_verdict():
    five = simulate(replace(MANY_ITEMS, seeds=5), 250)
    assert 0.91 <= five["Fieller"] <= 0.99 and five["supported"] <= 0.055
    one = simulate(replace(MANY_ITEMS, seeds=1), 60)
    assert broken_promises(MANY_ITEMS, one, 60) == ["Fieller"]
    assert one["supported"] == one["refuted"] == 0


@pytest.mark.parametrize("large_items", [(2000,), (200,) * 5])
def test_intervals_cover_with_items_of_very_unequal_size(large_items):
    rates = simulate(replace(UNEQUAL, large_items=large_items), 300)
    assert min(rates["deficit"], rates["Fieller"]) >= 0.91
    assert rates["supported"] <= 0.052
