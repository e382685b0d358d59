import json

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import special, stats
from statsmodels.stats.contingency_tables import mcnemar

from evals.results import Pair
from evals.stats.analysis import deficit, gap, recovered_share
from evals.stats.estimates import sign_test
from evals.stats.reference import Rescue
from evals.stats.settings import AnalysisSettings
from tests.evals.outcomes import SETTINGS, item_means, judged, noisy_pair, pair, results

BEFORE = noisy_pair(1, 0.35, 0.6)
AFTER = noisy_pair(2, 0.62, 0.7)
SEEDS = [noisy_pair(seed, accuracy, 0.7) for seed, accuracy in enumerate((0.6, 0.68, 0.63), 3)]


def contrast(share, after=AFTER, before=BEFORE):
    return item_means(after) - (1 - share) * item_means(before)


def test_the_deficit_agrees_with_scipy_and_statsmodels():
    found, means = deficit(BEFORE), item_means(BEFORE)
    assert found.deficit == approx(means.mean())
    assert found.ci == approx(tuple(stats.ttest_1samp(means, 0).confidence_interval()))
    table = [[0, found.only_subject_right], [found.only_comparator_right, 0]]
    assert found.sign_test_p == approx(mcnemar(table).pvalue, rel=1e-9, abs=0)
    signs = stats.binomtest(int((means > 0).sum()), int((means != 0).sum()))
    assert found.sign_test_items_p == approx(signs.pvalue, rel=1e-9, abs=0)
    assert np.ptp(found.ci) > 1.2 * np.ptp(found.ci_prompts)


@pytest.mark.parametrize("counts", [(0, 1), (0, 6), (5, 5), (5, 6), (40, 77), (249_000, 251_000)])
def test_the_sign_test_is_exact(counts):
    assert sign_test(*counts) == approx(stats.binomtest(counts[0], sum(counts)).pvalue)


def test_items_with_unequal_numbers_of_prompts_get_the_jackknifes_errors():
    kept = np.random.default_rng(0).random(900) < 0.7
    both = Pair(BEFORE.subject.select(kept), BEFORE.comparator.select(kept))
    difference = both.subject.column("correct").astype(float) - both.comparator.column("correct")
    items = np.unique(np.flatnonzero(kept) // 3, return_inverse=True)[1]
    count, shares = items.max() + 1, np.bincount(items) / len(items)
    left_out = np.array([difference[items != item].mean() for item in range(count)])
    error = np.sqrt((count - 1) / count * ((left_out - difference.mean()) ** 2).sum())
    # The variance is a quadratic form in the item means, whose eigenvalues give its freedom.
    moves = (shares / (1 - shares))[:, None] * (np.eye(count) - shares)
    values = np.linalg.eigvalsh(moves.T @ moves)
    freedom = values.sum() ** 2 / (values**2).sum()
    found = deficit(both)
    assert found.deficit == approx(found.subject_accuracy - found.comparator_accuracy)
    assert found.ci == approx(stats.t.interval(0.95, freedom, difference.mean(), error))


def test_the_reference_test_is_a_one_sided_t_test_on_items():
    test = judged(BEFORE, AFTER).methods["sft"].test
    plain = stats.ttest_1samp(contrast(0.4706), 0, alternative="greater")
    assert (test.p_above, test.degrees_of_freedom) == approx((plain.pvalue, 299))
    assert test.p_below == approx(1 - plain.pvalue)


def fieller_quadratic(before, after):
    """The textbook roots, as shares."""
    b, a = item_means(before), item_means(after)
    (vb, vab), (_, va) = np.cov(b, a) / len(b) * stats.t.ppf(0.975, len(b) - 1) ** 2
    roots = np.roots([b.mean() ** 2 - vb, -2 * (a.mean() * b.mean() - vab), a.mean() ** 2 - va])
    return tuple(sorted(1 - roots)) if np.isrealobj(roots) else None


@pytest.mark.parametrize(
    ("before", "after", "shape"),
    [
        (BEFORE, AFTER, "bounded"),
        (noisy_pair(1, 0.6, 0.35), AFTER, "bounded"),
        (noisy_pair(1, 0.5, 0.5), noisy_pair(2, 0.4, 0.7), "exclusive"),
        (noisy_pair(1, 0.5, 0.5), noisy_pair(2, 0.7, 0.7), "unbounded"),
    ],
)
def test_fiellers_set_is_the_textbook_quadratics(before, after, shape):
    share, roots = recovered_share(before, [after]), fieller_quadratic(before, after)
    assert share.shape == shape
    assert share.ci == (approx(roots) if shape == "bounded" else (None, None))
    assert share.excluded == (approx(roots) if shape == "exclusive" else None)
    assert (roots is None) == (shape == "unbounded")


@pytest.mark.slow
def test_the_bootstrap_agrees_with_scipys():
    plain = stats.bootstrap(
        (item_means(BEFORE), item_means(AFTER)),
        lambda b, a, axis: 1 - a.mean(axis) / b.mean(axis),
        paired=True,
        method="percentile",
        rng=0,
    ).confidence_interval
    share = judged(BEFORE, AFTER, settings=AnalysisSettings()).methods["sft"].recovered_share
    assert share.ci_bootstrap == approx(tuple(plain), abs=0.02)


def test_the_bootstrap_is_unbounded_when_the_deficit_may_be_zero():
    share = judged(noisy_pair(1, 0.5, 0.5), AFTER).methods["sft"].recovered_share
    assert share.ci_bootstrap == (None, None)


def test_seed_variance_joins_the_item_term_with_satterthwaites_t():
    def plain_p(share):
        values = np.array([contrast(share, seed) for seed in SEEDS])
        items, seeds = values.mean(0).var(ddof=1) / 300, values.mean(1).var(ddof=1) / 3
        freedom = (items + seeds) ** 2 / (items**2 / 299 + seeds**2 / 2)
        return stats.t.sf(values.mean() / np.sqrt(items + seeds), freedom)

    method = judged(BEFORE, *SEEDS).methods["sft"]
    assert method.test.p_above == approx(plain_p(0.4706))
    assert [plain_p(end) for end in method.recovered_share.ci] == approx([0.025, 0.975])
    assert method.seed_sd == approx(np.std([item_means(seed).mean() for seed in SEEDS], ddof=1))
    assert method.after.sign_test_p is None
    assert [run.after for run in method.runs] == [deficit(seed) for seed in SEEDS]


def test_the_references_uncertainty_adds_its_variance():
    method = judged(BEFORE, AFTER).methods["sft"]
    values = contrast(0.4706)
    added = (item_means(BEFORE).mean() * (0.5871 - 0.4706) / 1.959964) ** 2
    wider = method.test_with_reference_uncertainty
    t = values.mean() / np.sqrt(stats.sem(values) ** 2 + added)
    assert wider.p_above == approx(stats.t.sf(t, wider.degrees_of_freedom))
    assert wider.p_above > method.test.p_above


def test_the_log_odds_share_agrees_with_a_clustered_logistic_regression():
    models = (BEFORE.subject, BEFORE.comparator, AFTER.subject, AFTER.comparator)
    correct = np.concatenate([model.column("correct") for model in models]).astype(float)
    fit = sm.GLM(correct, np.repeat(np.eye(4), 900, axis=0), sm.families.Binomial()).fit(
        cov_type="cluster", cov_kwds={"groups": np.tile(np.arange(900) // 3, 4)}
    )
    share = judged(BEFORE, AFTER).methods["sft"].log_odds_share
    sb, cb, sa, ca = special.logit([model.accuracy for model in models])
    assert share.estimate == approx(1 - (sa - ca) / (sb - cb))
    t = [fit.t_test([end - 1, 1 - end, 1, -1]).tvalue.item() for end in share.ci]
    assert t == approx(list(stats.t.ppf([0.975, 0.025], 299)), rel=1e-3)


def test_the_likelihood_endpoint_is_paired_by_item():
    logprobs = -np.random.default_rng(0).exponential(size=(2, 900))
    arms = [
        results(model.column("correct"), answer_logprob=logprob, choice_correct=logprob > -1)
        for model, logprob in zip((BEFORE.subject, BEFORE.comparator), logprobs, strict=True)
    ]
    found = deficit(Pair(*arms)).likelihood
    for difference, values in (
        (found.logprob_deficit, logprobs),
        (found.choice_deficit, logprobs > -1),
    ):
        plain = stats.ttest_rel(*values.reshape(2, 300, 3).mean(axis=2))
        assert difference.ci == approx(tuple(plain.confidence_interval()))


def test_the_rescue_fraction_is_measured_to_the_base():
    base, without, with_math = pair(0.7, 0.51).subject, *(pair(p, p).subject for p in (0.51, 0.6))
    rescue = Rescue(base, without, with_math).findings(SETTINGS)
    assert (rescue.gap_without_math.estimate, rescue.gap_with_math.estimate) == approx((0.19, 0.1))
    assert rescue.fraction.estimate == approx(9 / 19)
    assert rescue.fraction.ci == approx(
        fieller_quadratic(Pair(without, base), Pair(with_math, base))
    )
    assert rescue.fraction.ci_bootstrap == approx(rescue.fraction.ci, abs=0.01)
    assert gap([with_math], base).estimate == approx(-0.1)


def test_the_share_is_never_clipped():
    assert recovered_share(pair(0.4, 0.5), [pair(0.7, 0.6)]).estimate == approx(2)
    assert recovered_share(pair(0.4, 0.5), [pair(0.3, 0.6)]).estimate == approx(-2)


def test_no_variance_gives_the_exact_binomial_bound_and_not_a_point():
    bound = stats.binomtest(0, 1000).proportion_ci().high
    assert deficit(pair(0.5, 0.5)).ci == approx((-bound, bound))
    for after, estimate in ((pair(1, 1), 1), (pair(0.4, 0.5), 0)):
        low, high = recovered_share(pair(0.4, 0.5), [after]).ci
        assert low < estimate - 0.03 and high > estimate + 0.03


@pytest.mark.parametrize(("items", "shown"), [(1, False), (5, False), (6, True)])
def test_unanimous_items_show_a_deficit_only_where_the_sign_test_does(items, shown):
    before = Pair(results([0] * 3 * items), results([1] * 3 * items))
    assert (judged(before, before).verdict != "no_deficit") == shown


def test_a_zero_deficit_has_no_share():
    method = judged(pair(0.5, 0.5), *[pair(0.7, 0.6)] * 2).methods["sft"]
    assert method.recovered_share.estimate is None
    assert method.recovered_share.ci == (None, None)
    assert method.plain_reading is None and not method.test.passes


@pytest.mark.slow
@settings(max_examples=150)
@given(
    st.integers(1, 60),
    st.lists(st.sampled_from([0, 0.02, 0.3, 0.6, 0.98, 1]), min_size=4, max_size=4),
    st.integers(1, 3),
    st.randoms(),
)
def test_any_outcomes_give_json_in_which_interval_and_test_agree(items, rates, seeds, random):
    generator = np.random.default_rng(random.getrandbits(32))

    def drawn(accuracies):
        return Pair(*(results(generator.random(3 * items) < p) for p in accuracies))

    found = judged(drawn(rates[:2]), *(drawn(rates[2:]) for _ in range(seeds)))
    json.dumps(found.to_json(), allow_nan=False)
    method = found.methods["sft"]
    low, high = method.recovered_share.ci
    if method.test.passes:
        assert low > 0.4706
    if method.below_reference:
        assert high < 0.4706
    if low is not None:
        assert low < method.recovered_share.estimate < high
