import hashlib
from collections import Counter
from decimal import Decimal
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_gen.base.errors import InputError
from data_gen.examples import training_examples
from data_gen.generated_text import generated_documents
from data_gen.items import ProbeSettings, probe_prompts
from data_gen.problems import TASKS, ProblemSettings, solve
from data_gen.stem import STEM_KINDS
from evals.grader import grade

STANDARD = ProblemSettings()
SIGNED = ProblemSettings(digits=[1, 5], decimals=[0, 2, 4], negative_share=0.3)
# Few enough problems that a leak would show within a small sample.
CROWDED = ProblemSettings(digits=[1, 2], largest=20, decimals=[0], list_length=3)


def prompts(settings=STANDARD, split="probe", **probe):
    return list(probe_prompts(settings, ProbeSettings(**probe), split))


def examples(settings=STANDARD, count=500, **options):
    options = {"shots": 2, "wordings": "training", "stem_share": 0.3, "seed": 0} | options
    return list(islice(training_examples(settings, **options), count))


def numbers(*texts):
    return tuple(map(Decimal, texts))


@pytest.fixture(scope="module")
def standard():
    return prompts()


def test_the_standard_probe_has_300_items_in_three_formats_with_equal_tasks(standard):
    assert Counter(p.format for p in standard) == {"symbolic": 300, "english": 300, "polish": 300}
    assert Counter(p.task for p in standard) == dict.fromkeys(TASKS, 225)
    assert len({p.problem for p in standard}) == len({p.item for p in standard}) == 300


def test_a_larger_probe_begins_with_the_smaller(standard):
    assert prompts(items=41) == standard[: 41 * 3]


def test_no_split_leaks_into_another():
    probe, validation = prompts(CROWDED, items=100), prompts(CROWDED, "validation", items=24)
    splits = [
        {p.problem for p in probe},
        {p.problem for p in validation},
        {shot for p in probe + validation for shot in p.shots},
        {problem for example in examples(CROWDED, 3000) for problem in example.problems},
    ]
    assert all(len(split) >= 24 for split in splits)
    assert sum(map(len, splits)) == len(set().union(*splits))


def test_generated_worksheets_hold_only_training_problems():
    symbolic = CROWDED.model_copy(update={"formats": ("symbolic",)})
    text = "".join(islice(generated_documents("worksheets", symbolic), 300))
    sums = [line.split(" =")[0].split(" + ") for line in text.splitlines() if " + " in line]
    assert len(sums) > 300
    assert {solve("addition", numbers(*pair)).split for pair in sums} == {"training"}


def test_identity_ignores_order_and_spelling():
    one, other = solve("addition", numbers("1.50", "20")), solve("addition", numbers("2E1", "1.5"))
    assert one.identity == other.identity == "addition:1.5 20"
    assert solve("comparison", one.operands).identity != one.identity


@pytest.mark.parametrize("settings", [STANDARD, SIGNED, CROWDED])
def test_only_the_first_candidate_is_right_and_all_have_its_length(settings):
    for prompt in prompts(settings, items=100, shots=0):
        grades = [grade(candidate, prompt.answer) for candidate in prompt.candidates]
        assert [g.correct for g in grades] == [True, False, False, False]
        assert all(g.extracted for g in grades)
        assert len(set(prompt.candidates)) == 4
        assert len(set(map(len, prompt.candidates))) == 1


def test_symbolic_answers_agree_with_evaluating_the_question():
    from fractions import Fraction
    from re import sub

    for prompt in prompts(SIGNED, items=200, shots=0)[::3]:
        code = sub(r"[\d.]+", r"F('\g<0>')", prompt.text.removesuffix(" =")).replace(";", ",")
        value = eval(code, {"F": Fraction, "sort": lambda *all: sorted(all)})
        wanted = prompt.answer if prompt.task == "sorting" else [prompt.answer]
        assert list(map(Fraction, wanted)) == (value if prompt.task == "sorting" else [value])
        assert not any(len(number.partition(".")[2]) == 3 for number in wanted)


def test_polish_writes_decimal_commas_and_no_prompt_ends_in_a_space(standard):
    polish = [p for p in standard if p.format == "polish"]
    assert not any("." in p.text for p in polish)
    assert any("," in p.candidates[0] for p in polish)
    assert not any(p.text[-1].isspace() for p in standard)


def test_the_larger_number_stands_first_in_half_of_the_comparisons():
    asked = [p for p in prompts(items=200, shots=0)[::3] if p.task == "comparison"]
    assert sum(p.text.startswith(f"max({p.answer};") for p in asked) == len(asked) / 2 == 25


def test_shots_differ_by_item_and_format_unless_fixed(standard):
    assert len({tuple(p.shots) for p in standard}) == 900
    assert len({tuple(p.shots) for p in prompts(items=40, fixed_shots=True)}) == 12


@pytest.mark.parametrize(
    ("task", "operands", "carries"),
    [
        ("addition", ("12", "34"), 0),
        ("addition", ("999", "1"), 3),
        ("addition", ("0.5", "0.55"), 1),
        ("addition", ("-15", "-6"), 1),
        ("addition", ("100", "-1"), 2),
        ("subtraction", ("1000", "1"), 3),
        ("subtraction", ("19", "21"), 1),
        ("subtraction", ("15", "-6"), 1),
    ],
)
def test_carries(task, operands, carries):
    assert solve(task, numbers(*operands)).carries == carries


@given(st.integers(0, 10**18), st.integers(0, 10**18))
def test_each_carry_takes_nine_from_the_digit_sum(a, b):
    lost = sum(map(int, f"{a}{b}")) - sum(map(int, str(a + b)))
    assert solve("addition", numbers(a, b)).carries * 9 == lost


def test_a_range_too_small_for_the_items_is_refused():
    with pytest.raises(InputError, match=r"operand range is too small.*problems\.digits"):
        prompts(ProblemSettings(digits=[1], decimals=[0]), shots=0)


def test_a_completion_limit_below_an_answer_is_refused():
    with pytest.raises(InputError, match="completion_bytes is 8"):
        prompts(completion_bytes=8)


def test_training_keeps_off_the_probes_wordings_unless_asked():
    def endings(**options):
        return {e.prompt.rsplit("\n")[-1][-2:] for e in examples(stem_share=0, **options)}

    assert endings(wordings="probe") == {" =", "A:", "O:"}
    assert not endings() & {"A:", "O:"}


def test_every_stem_kind_occurs_and_has_an_exact_answer():
    formulas = {
        "kilometres_to_metres": lambda a: [a * 1000],
        "metres_to_centimetres": lambda a: [a * 100],
        "hours_to_minutes": lambda a: [a * 60],
        "percentage": lambda a, b: [a * b / 100],
        **dict.fromkeys(("distance", "force", "voltage"), lambda a, b: [a * b]),
        **dict.fromkeys(("speed", "density", "moles"), lambda a, b: [b / a]),
    }
    kinds = set()
    for example in examples(stem_share=1, shots=0):
        kind, operands = example.problems[0].split(":")
        kinds.add(kind)
        assert list(numbers(*example.answer)) == formulas[kind](*numbers(*operands.split()))
        assert grade(example.completion, example.answer).correct
    assert kinds == set(STEM_KINDS)


def test_examples_follow_their_seed():
    assert examples(count=20) == examples(count=20) != examples(count=20, seed=1)


def test_the_standard_probe_never_changes(standard):
    """Results of different releases must stay comparable, and finished stages stay valid."""
    text = "".join(prompt.text + "|".join(prompt.candidates) for prompt in standard)
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == "cc7cd8adcf8c544f"
