import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recovery import InputError, grade


def test_every_reference_case_holds(cases):
    rows = [json.loads(line) for line in (cases / "grader.jsonl").read_text().splitlines()]
    assert len(rows) == 47
    for row in rows:
        result = grade(row["completion"], row["answer"])
        assert (result.correct, result.extracted) == (row["correct"], row["extracted"]), row


@pytest.mark.parametrize(
    ("completion", "answer", "correct", "extracted"),
    [
        (" .5", "5", False, True),
        (" ,5", "5", False, True),
        (" -,5", "-0.5", True, True),
        (" \u20115", "5", False, True),
        (" 1 ,2", ["1", "2"], True, True),
        (" 0,125", "125", False, True),
        (" 1,2345", "12345", False, True),
        (" - 5", "5", True, True),
        (" –5", "-5", True, True),
        (" 1\u202f234", "1234", True, True),
        (" 1-2-3", ["1", "2", "3"], True, True),
        (" -3; -2; -1", ["-3", "-2", "-1"], True, True),
        (" 10²", "10", False, False),
        (" 4½", "4", False, False),
        (" 5 m²", "5", True, True),
        (" x12", "12", False, False),
        (" 1.5E-3", ["1.5", "-3"], False, False),
        (" 46 =", "46", False, False),
        (" 46\r\n47", "46", True, True),
        (" " + "9" * 60, "9" * 59 + "8", False, True),
    ],
)
def test_edge_cases(completion, answer, correct, extracted):
    result = grade(completion, answer)
    assert (result.correct, result.extracted) == (correct, extracted)


def test_only_an_unfinished_line_suffers_from_the_limit():
    assert not grade(" 46", "46", cut_off=True).extracted
    assert not grade("\n 46", "46", cut_off=True).extracted
    assert grade(" 46\nQ", "46", cut_off=True).correct


@given(st.text(st.sampled_from("0123456789.,;-+= \ne²ż")))
def test_any_text_is_graded_and_right_implies_extracted(text):
    result = grade(text, "1")
    assert result.extracted or not result.correct
    assert "1" in text or not result.correct


@pytest.mark.parametrize("answer", [46, 0.5, "1,5", "nan", "", [], ["1", 2]])
def test_an_answer_that_is_no_decimal_string_is_refused(answer):
    with pytest.raises(InputError, match="must be a string"):
        grade(" 46", answer)


@pytest.mark.parametrize(("text", "is_negative"), [("－5", True), ("﹣5", True), ("—5", False)])
def test_no_kind_of_minus_is_dropped(text, is_negative):
    assert not grade(text, "5").correct
    assert grade(text, "-5").correct == is_negative


@pytest.mark.parametrize(
    "text",
    [
        *("-$6", "-€6", "-US$ 6", r"-\$6", "-USD 6", "-(6)", "-**6**", "minus 6", "负6"),
        *(
            "√6",
            r"\sqrt{6}",
            "sqrt(6)",
            r"6\pi",
            "6π",
            "6 pi",
            "6^x",
            "e^6",
            "ln 6",
            r"\frac{6}{x}",
        ),
        *("-zł 6", "-Rs. 6", r"-\,6", "moins 6", "6K", "6 Millionen", "6천", "6i", "<6"),
        *("±6", "x ≠ 6", "x > 6", "not 6", "6 million", "6k", "6 tys.", "6万"),
    ],
)
def test_another_value_with_the_answers_digits_earns_nothing(text):
    assert not grade(text, "6").correct


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        *(
            (text, "27")
            for text in ("共有27个", "合計は27です", "รวม27", "답은27", "$27", "**27**")
        ),
        *(
            (text, "27")
            for text in ("-> 27", "27!", "27 km", "27 kg", r"27^\circ", "27°", "x = 27")
        ),
        *((text, "27") for text in ("27^o", "Answer -- 27", "27 in all")),
        ("-$8.40", "-8.4"),
        ("1 < 2 ≤ 3", ["1", "2", "3"]),
        *((text, r"$y \neq 4$") for text in (r"y \ne 4", "y ≠ 4", "y != 4")),
        ("y ≤ 4", r"$y \le 4$"),
        ("√7", r"$\sqrt{7}$"),
        ("2√(x+1)", r"$2\sqrt{x+1}$"),
        ("40°", r"$40^\circ$"),
        ("x⁴", "$x^4$"),
        (r"\cfrac{2}{7}", "$2/7$"),
        ("B", r"$\text{B}$"),
    ],
)
def test_the_right_value_is_right_in_any_script_or_notation(text, answer):
    assert grade(text, answer).correct


@pytest.mark.parametrize("text", ["y ≥ 4", "y ≠ 4", "y < 4"])
def test_another_relation_is_wrong(text):
    assert not grade(text, r"$y \le 4$").correct
