import numpy as np
import pytest

from data_gen.base.errors import InputError
from evals.stats import scores


def rows(values, weights):
    pairs = enumerate(zip(values, weights, strict=True))
    return [{"item": n, "format": "pl", "score": v, "weight": w} for n, (v, w) in pairs]


def test_a_difference_in_bits_per_byte_is_pooled_and_its_interval_covers():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(600):
        sizes, original = rng.integers(100, 1000, 20), rng.normal(2, 0.5, 20)
        model = original + 0.1 + rng.normal(0, 0.05, 20)
        found = scores.compared(
            rows(model, sizes), rows(original, sizes)[::-1], lower_is_better=True
        )
        assert found["estimate"] == pytest.approx((model - original) @ sizes / sizes.sum())
        assert found["shown"] == "worse"
        covered += found["ci"][0] < 0.1 < found["ci"][1]
    assert 0.92 < covered / 600 < 0.98


def test_models_that_were_asked_other_questions_are_refused():
    with pytest.raises(InputError, match="same questions"):
        scores.difference([rows([1, 2], [1, 1])], [rows([1, 2, 3], [1, 1, 1])])


def test_an_interval_of_accuracies_stays_within_their_range():
    model, original = (
        [{"item": n, "format": "a", "correct": n < right} for n in range(2)] for right in (1, 0)
    )
    assert scores.compared(model, original, lower_is_better=False)["ci"] == [-1, 1]
