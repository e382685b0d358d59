import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from data_gen.base.errors import InputError
from data_gen.own import formulas
from evals.grader import grade


@pytest.mark.parametrize(
    ("completion", "answer", "correct", "extracted"),
    [
        (" 1 + 2*x.\nQ: 5", "$2x+1$", True, True),
        (" (x+1)^2 - x^2 = $2x + 1$", "$2x+1$", True, True),
        (" 1/2", r"$\frac{1}{2}$", True, True),
        (" sqrt(2)/2", r"$\frac{\sqrt{2}}{2}$", True, True),
        (" x**10", "$x^{10}$", True, True),
        (" y = 1 + 2x", "$y = 2x + 1$", True, True),
        (" x <= 3", r"$x \le 3$", True, True),
        (" 2x - 1", "$2x+1$", False, True),
        (" 3 + m", "$3m$", False, True),
        (" (2, 1)", "$(1, 2)$", False, True),
        (" 0.1234576x", "$0.1234567x$", False, True),
        # Echoes of "expand", "factor" and "reduce", which have the answer's value.
        (" (x+1)^2", "$x^2 + 2x + 1$", False, True),
        (" x^2 - 1", "$(x-1)(x+1)$", False, True),
        (" 2/4", r"$\frac{1}{2}$", False, True),
        # Never evaluated.
        (" 9^{9^{9^{9}}}", "$9999x$", False, True),
        (" I do not know", "$2x+1$", False, False),
        (" (2x + 3", "$2x+1$", False, False),
        ("", "$2x+1$", False, False),
    ],
)
def test_a_formula_is_graded_by_its_value_and_its_terms(completion, answer, correct, extracted):
    for declared in (answer, [answer]):
        result = grade(completion, declared)
        assert (result.correct, result.extracted) == (correct, extracted)


def test_a_formula_that_was_cut_off_is_not_read():
    assert not grade(" 2x + 1", "$2x+1$", cut_off=True).extracted


def test_any_thread_can_grade():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(grade, "7 + 5y", "$5y + 7$").result().correct


@pytest.mark.slow
@pytest.mark.parametrize("failure", [lambda *_: 1 / 0, lambda *_: time.sleep(5)])
def test_a_failure_or_a_timeout_is_an_error_and_not_a_wrong_answer(monkeypatch, failure):
    assert grade("1 + 2x", "$2x+1$").correct
    monkeypatch.setattr("math_verify.grader.sympy_expr_eq", failure)
    monkeypatch.setattr(formulas, "_TIMEOUT_SECONDS", 1)
    with pytest.raises(InputError, match="has no grade"):
        grade("1 + 2x", "$2x+1$")
