"""One method against another."""

import json

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from statsmodels.stats.multitest import multipletests

from benchmarks.coverage import World
from evals.stats.analysis import analyse
from evals.stats.cells import BothArms
from evals.stats.contrasts import holm
from evals.stats.inputs import MethodRuns, Run
from tests.evals.outcomes import SETTINGS, item_means, noisy_pair, pair, save_pair

BEFORE = noisy_pair(0, 0.35, 0.6)
AFTER = {
    "a": [noisy_pair(seed, 0.62 + 0.02 * seed, 0.7) for seed in (1, 2, 3)],
    "b": [noisy_pair(seed, 0.45 + 0.01 * seed, 0.7) for seed in (4, 5, 6, 7, 8)],
    "c": [noisy_pair(9, 0.64, 0.7)],
}


def contrasts(before, after):
    methods = [MethodRuns(name, list(map(Run, pairs))) for name, pairs in after.items()]
    return analyse(before, methods, SETTINGS).contrasts


def by_hand(first, second, share=0.0):
    """The mean, error and degrees of freedom of first − second + share · before."""
    one, other = (np.array(list(map(item_means, AFTER[name]))) for name in (first, second))
    items = one.mean(axis=0) - other.mean(axis=0) + share * item_means(BEFORE)
    samples = [items, *(each.mean(axis=1) for each in (one, other) if len(each) > 1)]
    terms = [(sample.var(ddof=1) / len(sample), len(sample) - 1) for sample in samples]
    variance = sum(term for term, _ in terms)
    return items.mean(), variance**0.5, variance**2 / sum(term**2 / df for term, df in terms)


def test_each_pair_has_the_figures_of_a_computation_by_hand():
    found = contrasts(BEFORE, AFTER)
    assert [(one.first, one.second) for one in found] == [("a", "b"), ("a", "c"), ("b", "c")]
    for one in found:
        mean, error, df = by_hand(one.first, one.second)
        assert one.degrees_of_freedom == approx(df)
        assert one.p == approx(2 * stats.t.sf(abs(mean) / error, df))
        assert one.difference.ci == approx(stats.t.interval(0.95, df, mean, error))
        assert one.share_difference.estimate == approx(-mean / item_means(BEFORE).mean())
        for end in one.share_difference.ci:
            mean, error, df = by_hand(one.first, one.second, end)
            assert abs(mean) / error == approx(stats.t.ppf(0.975, df))
    assert [one.p_holm for one in found] == approx(
        multipletests([one.p for one in found], method="holm")[1]
    )
    assert [(one.leader, one.conditional_on) for one in found] == [
        ("a", ()),
        (None, ("c",)),
        ("c", ("c",)),
    ]
    assert "c did better than b by +" in found[2].sentence


def test_holm_keeps_the_order_and_counts_a_test_without_a_result():
    assert holm([0.03, 0.011, None, 0.01]) == [approx(0.06), approx(0.04), None, approx(0.04)]


def test_a_lead_needs_the_corrected_p_value():
    after = {"a": [pair(0.6, 0.7)], "b": [pair(0.5973, 0.7)]}
    assert contrasts(pair(0.4, 0.5), after)[0].leader == "a"
    more = after | dict.fromkeys("cdef", after["a"])
    first = contrasts(pair(0.4, 0.5), more)[0]
    assert first.p < 0.05 < first.p_holm and first.leader is None


@pytest.mark.parametrize(
    ("after", "from_comparator", "damaged"),
    [(pair(0.58, 0.6), False, False), (pair(0.5, 0.52), True, False), (pair(0.4, 0.4), True, True)],
)
def test_a_lead_that_lies_in_the_comparator_is_said_to(after, from_comparator, damaged):
    (found,) = contrasts(pair(0.4, 0.5), {"b": [pair(0.5, 0.6)], "a": [after]})
    assert (found.leader, found.lead_from_comparator) == ("a", from_comparator)
    assert found.subject_difference.estimate == approx(0.5 - after.subject.accuracy)
    assert ("comparator scores less" in found.sentence) == from_comparator
    assert ("damaged its comparator" in found.sentence) == damaged


@pytest.mark.slow
def test_equal_methods_are_seldom_told_apart_where_a_test_without_seeds_errs():
    world, generator = World(methods=2, items=150, seeds=3, seed_sd=0.03), np.random.default_rng(0)
    wrong = {"with seeds": 0, "without": 0}
    for _ in range(400):
        before, methods = world.study(generator)
        one, other = (BothArms([run.pair for run in m.runs], before).gap for m in methods)
        wrong["with seeds"] += one.against(other).test().two_sided_p < 0.05
        items = one.value - other.value + one.item_deviations - other.item_deviations
        wrong["without"] += abs(items.mean()) > 1.98 * items.std(ddof=1) / 150**0.5
    # 5% of 400, and three standard errors of the simulation.
    assert wrong["with seeds"] <= 33 and wrong["without"] > 80


def test_compare_gives_the_contrasts_and_prints_no_wild_share(cli, tmp_path):
    # The deficit is barely shown, so an end of each interval lies far out.
    before = save_pair(tmp_path / "before", pair(0.498, 0.5))
    for name, after in {"a": pair(0.7, 0.7), "b": pair(0.6, 0.7)}.items():
        save_pair(tmp_path / name, after)
    after = [tmp_path / "{method}" / f"{arm}.csv" for arm in ("subject", "comparator")]
    arguments = ["compare", "--before", *before, "--after", *after]
    (found,) = json.loads(cli(*arguments, "--json").out)["contrasts"]
    assert (found["leader"], found["share_difference"]["estimate"]) == ("a", approx(50))
    out = cli(*arguments).out
    assert found["sentence"] in out and "recovered share   under -5," in out
    # The notes name the files, whose temporary path may hold any digits.
    said = out.replace(str(tmp_path), "")
    assert "-49" not in said and "50.0000" not in said
