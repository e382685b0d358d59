from hypothesis import example, given
from hypothesis import strategies as st

from evals.stats.estimates import t_test

VARIANCES = st.floats(1e-7, 1e-3)


@given(st.floats(0.001, 0.3), VARIANCES, VARIANCES, VARIANCES, st.integers(2, 6))
@example(0.1, 1e-6, 1e-4, 3e-5, 3)
def test_doubt_about_the_reference_never_makes_a_result_surer(value, item, seed, doubt, seeds):
    plain = t_test(value, item, 300, seed, seeds)
    wider = t_test(value, item, 300, seed, seeds, doubt).no_surer_than(plain)
    assert wider.p(+1) >= plain.p(+1)
    assert wider.ci[0] <= plain.ci[0]
