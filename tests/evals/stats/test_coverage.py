"""The quick form of benchmarks/coverage.py. Bounds allow three standard errors of simulation."""

from dataclasses import replace

import pytest

from benchmarks.coverage import FIVE_SEEDS, UNEQUAL, World, simulate

pytestmark = pytest.mark.slow


def test_intervals_cover_with_correlated_formats_where_those_over_prompts_do_not():
    rates = simulate(World(on_item=0.95, deficit=-0.08), 500)
    assert 0.92 <= rates["deficit"] <= 0.98 and 0.92 <= rates["Fieller"] <= 0.98
    assert rates["supported"] <= 0.046
    assert rates["deficit over prompts"] < 0.9


def test_five_seeds_hold_false_support_down_where_one_does_not():
    five = simulate(FIVE_SEEDS, 250)
    assert 0.91 <= five["Fieller"] <= 0.99 and five["supported"] <= 0.055
    assert simulate(replace(FIVE_SEEDS, seeds=1), 60)["supported"] > 0.12


@pytest.mark.parametrize("large_items", [(2000,), (200,) * 5])
def test_intervals_cover_with_items_of_very_unequal_size(large_items):
    rates = simulate(replace(UNEQUAL, large_items=large_items), 300)
    assert min(rates["deficit"], rates["Fieller"]) >= 0.91
    assert rates["supported"] <= 0.052
