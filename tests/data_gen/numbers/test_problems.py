import json
import math
import random
import re
import statistics
from decimal import ROUND_HALF_UP, Decimal
from fractions import Fraction
from itertools import islice, product
from typing import get_args

import pytest

from data_gen.base.errors import InputError
from data_gen.examples import training_examples
from data_gen.numbers import traces
from data_gen.numbers.columns import scratchpad_bytes, with_scratchpad
from data_gen.numbers.expressions import as_choice, draw_expression, read_choices
from data_gen.numbers.questions import distinct
from data_gen.numbers.tasks import (
    Task,
    TaskSettings,
    draw_binary,
    draw_question,
    draw_sparse,
    odd_twin,
)
from data_gen.numbers.traces import Calculation, answer_of, first_wrong_step
from data_gen.problems import ProblemSettings, split_of
from evals.grader import grade

pytestmark = pytest.mark.slow

EDGES = [0, 1, 2, 8, 9, 10, 16, 80, 99, 100, 101, 400, 499, 500, 501, 998, 999]


def true_answer(a, sign, b):
    if sign != "/":
        return str({"+": a + b, "-": a - b, "*": a * b}[sign])
    if not b:
        return "NAN"
    rounded = (Decimal(a) / b).quantize(Decimal("0.001"), ROUND_HALF_UP)
    return f"{rounded.normalize():f}" if rounded else "0"


def test_traces_are_right_on_the_edges_and_on_random_problems():
    rng, signed = random.Random(0), EDGES + [-n for n in EDGES]
    drawn = [
        (rng.randint(-999, 999), rng.choice("+-*/"), rng.randint(-999, 999)) for _ in range(20_000)
    ]
    for problem in [*product(signed, "+-*/", signed), *drawn]:
        assert answer_of(Calculation(*problem).trace("plain")) == true_answer(*problem), problem


def test_split_traces_are_right_and_fit_their_room():
    rng, signed = random.Random(1), EDGES + [-n for n in EDGES]
    drawn = [
        (rng.randint(-999, 999), rng.choice("+-/"), rng.randint(-999, 999)) for _ in range(10_000)
    ]
    for problem in [*product(signed, "+-*/", signed), *drawn]:
        one = Calculation(*problem)
        tokens = re.findall("<[a-z]+>|.", one.prompt + (trace := one.trace("split")))
        assert answer_of(trace) == true_answer(*problem), problem
        assert len(tokens) + 2 <= traces.LONGEST["split"]
        assert set(tokens) <= set(traces.TOKENS)


def test_a_split_sum_compares_before_its_sign(cli):
    assert cli("numbers", "trace", "239+-271", "--grammar", "split").out.startswith(
        "239+-271=<sub><state>932172<term>911<term>372<term>222<neg><state>172932<step>190"
    )
    assert cli("numbers", "trace", "1+1", "--grammar", "other").code == 2


def test_a_split_quotient_is_gathered_and_then_rounded_with_its_carries():
    trace = Calculation.parse("998/999").trace("split")
    assert trace.endswith("<round>9899000<add>41909090000000<ans>000.999")
    wrong = trace.replace("<add>4190", "<add>4080")
    assert first_wrong_step(wrong, trace)["name"] == "rounding"


def test_a_guess_that_its_check_mends_is_no_wrong_step():
    one = Calculation.parse("842/37")
    own = one.trace("split")
    # 84 holds 37 twice. A guess of 3 goes below zero, and the divisor is added back.
    assert "<step>4800<mul>2<term>417000<sub>00100000<rem>001000<col>2" in own
    mended = one.trace("split", own.replace("<step>4800<mul>2", "<step>4800<mul>3"))
    assert "<step>4800<mul>3<term>121110<sub>30709191<rem>011101<col>2" in mended
    assert answer_of(mended) == answer_of(own)
    wrong = own.replace("<step>4800<mul>2", "<step>4800<mul>4")
    assert first_wrong_step(wrong, one.trace("split", wrong))["name"] == "guessed digit"


def test_operands_have_the_bits_that_are_asked_for():
    rng, settings = random.Random(0), TaskSettings(bits=(3, 8))
    prompts = [draw_question("addition", settings, "training", rng).prompt for _ in range(100)]
    assert {int(n).bit_length() for one in prompts for n in re.findall("[0-9]+", one)} == {3, 8}


def test_traces_have_the_published_form_and_lengths():
    assert Calculation.parse("239+-271").trace("plain") == (
        "<sub><neg><state>172932<step>190<col>21<step>731<col>30<step>220<col>00<ans>2300"
    )
    division = Calculation.parse(" 842 ÷ 37 = ").trace("plain")
    assert division.startswith(
        "<div><pos><state>842037<step>00080008<qmul>00000<rem>008<step>00840084<qmul>20074<rem>010"
    )
    assert division.endswith("<round>0227567<ans>022.757")
    assert (
        Calculation.parse("12x-3")
        .trace("plain")
        .startswith(
            "<mul><neg><state>210300<step>00<term>2360600<col>600<step>00<term>2000000<term>1330300"
        )
    )

    def length(sign):
        one = Calculation(-999, sign, -999)
        return 2 + len(re.findall("<[a-z]+>|.", one.prompt + one.trace("plain")))

    assert ([length(sign) for sign in "+*/"], len(traces.TOKENS)) == ([47, 135, 170], 34)


@pytest.mark.parametrize("text", ["", "1+", "1+2+3", "1.5+2", "1000+1", "5/-1000", "٣+1", "2**3"])
def test_a_malformed_or_out_of_range_problem_exits_with_2(cli, text):
    assert cli("numbers", "trace", text).code == 2


def test_the_trace_command_takes_a_leading_minus_and_a_zero_divisor(cli):
    assert cli("numbers", "trace", "-1/16").out.endswith("<ans>000.063\nAnswer: -0.063\n")
    assert json.loads(cli("numbers", "trace", "5/0", "--json").out)["answer"] == "NAN"


def test_the_first_wrong_step_is_named():
    right = Calculation.parse("842/37").trace("plain")
    assert first_wrong_step(right, right) is None
    assert first_wrong_step(right.replace("<qmul>20074", "<qmul>30111"), right) == {
        "number": 8,
        "name": "quotient digit and its product",
        "written": "<qmul>30111",
        "expected": "<qmul>20074",
    }
    assert first_wrong_step(right.partition("<ans>")[0], right)["name"] == "answer"
    assert first_wrong_step(right + "<nan>", right)["name"] == "end"


def recomputed(prompt):
    name, bracket, listed = prompt.removesuffix(") =").partition("(")
    if not bracket:
        a, sign, b, _ = prompt.split()
        a, b = Fraction(a), Fraction(b)
        return [
            a**b
            if sign == "^"
            else a / b
            if sign == "/"
            else {"+": a + b, "-": a - b, "*": a * b}[sign]
        ]
    values = list(map(Fraction, listed.split("; ")))
    if name == "interval":
        return [sorted(values).index(values[0])]
    found = {"min": min, "max": max, "mean": statistics.mean, "deviation": statistics.pstdev}
    return sorted(values) if name == "sorting" else [found[name](values)]


@pytest.mark.parametrize("settings", [TaskSettings(signs=True), TaskSettings(digits=(1, 40))])
@pytest.mark.parametrize("task", [task for task in get_args(Task) if task != "expression"])
def test_every_task_has_the_right_answer(task, settings):
    rng = random.Random(0)
    for question in (draw_question(task, settings, "training", rng) for _ in range(100)):
        assert tuple(map(Decimal, question.completion.split(";"))) == question.answer
        for given, true in zip(question.answer, recomputed(question.prompt), strict=True):
            is_whole = settings.digits and task not in ("mean", "deviation")
            assert abs(Fraction(given) - true) <= (0 if is_whole else abs(true) * 1e-14), question


def test_no_prompt_is_in_two_splits_whichever_task_draws_it():
    rng, settings = random.Random(0), TaskSettings(digits=(1,))
    training, probe = (
        {draw_question(task, settings, split, rng).prompt for task in get_args(Task) * 200}
        for split in ("training", "probe")
    )
    assert training.isdisjoint(probe)


def test_wide_operands_span_the_decades_and_signs():
    rng, settings = random.Random(0), TaskSettings(signs=True)
    prompts = [draw_question("addition", settings, "training", rng).prompt for _ in range(2000)]
    pairs = [[Decimal(n) for n in prompt.split()[::2]] for prompt in prompts]
    assert {a.adjusted() for a, _ in pairs} == set(range(-14, 15))
    assert sum(min(pair) > 0 for pair in pairs) / 2000 == pytest.approx(0.4, abs=0.04)


@pytest.mark.parametrize("bits", [2, 9, 106])
def test_a_binary_product_has_that_many_one_bits(bits):
    question = draw_binary("multiplication", bits, TaskSettings(), "training", random.Random(0))
    a, b = map(float, question.prompt.split()[::2])
    assert sum(x.as_integer_ratio()[0].bit_count() for x in (a, b)) == bits
    assert float(question.answer[0]) == a * b


@pytest.mark.parametrize("task", ["multiplication", "division"])
@pytest.mark.parametrize(("ones", "expected"), [(5, 5), (11, 11), (99, 16)])
def test_sparse_operands_have_their_length_and_that_many_one_bits(task, ones, expected):
    rng, settings = random.Random(0), TaskSettings(bits=(8,))
    # Only one problem has every bit set, so it lies in one split.
    split = split_of(f"{task}:255 {255 if task == 'multiplication' else 255**2}")
    question = draw_sparse(task, lambda: ones, settings, split, rng)
    a, b = map(int, question.prompt.split()[::2])
    factors = (a, b) if task == "multiplication" else (a // b, b)
    assert [one.bit_length() for one in factors] == [8, 8]
    assert sum(one.bit_count() for one in factors) == expected
    assert list(question.answer) == recomputed(question.prompt)


def fractions_of(question):
    """Give what is left of the operands' floats without their exponents and signs."""
    return frozenset(math.frexp(abs(int(text)))[0] for text in question.prompt.split()[::2])


@pytest.mark.parametrize("task", ["multiplication", "division"])
def test_training_has_no_double_of_a_held_out_problem_with_odd_operands(task):
    rng, settings = random.Random(0), TaskSettings(bits=(4, 5, 6), signs=True)
    trained = [draw_question(task, settings, "training", rng) for _ in range(2000)]
    trained += [
        draw_sparse(task, lambda: rng.randint(2, 9), settings, "training", rng) for _ in range(500)
    ]
    known = set(map(fractions_of, trained))
    held_out = [draw_question(task, settings, "probe", rng) for _ in range(500)]
    odd = [one for one in held_out if odd_twin(one, settings) == one.identity]
    assert len(odd) > 20 and known.isdisjoint(map(fractions_of, odd))
    assert sum(fractions_of(one) in known for one in held_out) > 100


def test_divisions_in_training_favour_small_divisors_and_hard_roundings():
    def shares(uniform):
        rng = random.Random(0)
        drawn = (traces.draw_calculation("/", "training", rng, uniform=uniform) for _ in range(600))
        pairs = [(abs(one.a), abs(one.b)) for one in (Calculation.parse(q.prompt) for q in drawn)]
        ends = [a * 10_000 // b % 100 for a, b in pairs if b]
        return (
            statistics.fmean(b < 100 for _, b in pairs),
            statistics.fmean(end >= 95 for end in ends),
        )

    assert all(
        aimed > 1.7 * plain for aimed, plain in zip(shares(False), shares(True), strict=True)
    )


def test_a_training_trace_is_right_but_its_guess_does_not_give_away_the_rounded_digit():
    rng, tells = random.Random(0), []
    for _ in range(400):
        one = Calculation(rng.randint(-999, 999), "/", rng.randint(1, 999))
        trace = one.training_trace("split", rng)
        assert one.trace("split", trace) == trace
        assert answer_of(trace) == true_answer(one.a, "/", one.b)
        tells.append(re.findall("<mul>([0-9])", trace)[5] == trace[-1])
    # The nearest digit would tell it 95% of the time.
    assert statistics.fmean(tells) == pytest.approx(0.73, abs=0.07)


def test_too_few_distinct_problems_are_refused():
    rng = random.Random(0)
    with pytest.raises(InputError, match="different ones"):
        distinct(lambda: draw_question("addition", TaskSettings(digits=(1,)), "probe", rng), 50)


def test_expressions_follow_precedence_and_their_choices_give_nothing_away():
    rng = random.Random(0)
    questions = [draw_expression(rng) for _ in range(2000)]
    assert all(eval(one.prompt[:-2]) == int(one.answer[0]) for one in questions)
    assert any("(" in one.prompt for one in questions)
    choices = [as_choice(one, rng) for one in questions]
    assert {one.operations for one in choices} == {1, 2, 3}
    assert all(c.endings[c.label] == q.completion for c, q in zip(choices, questions, strict=True))
    assert all(
        len(set(one.endings)) == 4 and len(set(map(len, one.endings))) == 1 for one in choices
    )
    assert sum(one.label == 0 for one in choices) / 2000 == pytest.approx(0.25, abs=0.04)


def test_arithmarks_file_is_read_and_a_bad_row_is_named(tmp_path):
    row = {"ctx": "59 + 45 =", "endings": [" 104", " 10", " 105", " 94"], "label": "0"}
    path = tmp_path / "items.jsonl"
    path.write_text(json.dumps(row) + "\n")
    (one,) = read_choices(path)
    assert (one.context, one.endings, one.label) == (row["ctx"], tuple(row["endings"]), 0)
    path.write_text(json.dumps(row) + "\n" + json.dumps(row | {"label": 4}) + "\n")
    with pytest.raises(InputError, match="line 2"):
        read_choices(path)


def test_a_scratchpads_columns_spell_its_answer_and_the_grader_reads_past_them():
    problems = ProblemSettings(negative_share=0.3)
    examples = training_examples(problems, shots=0, wordings="probe", stem_share=0, seed=0)
    worked = 0
    for plain in islice(examples, 400):
        one = with_scratchpad(plain)
        assert grade(one.completion, one.answer).correct
        assert len(one.completion) <= len(plain.completion) + scratchpad_bytes(problems)
        if columns := one.completion.rpartition(" =")[0].split():
            digits = columns[-1][-2] + "".join(column[-1] for column in reversed(columns))
            assert digits.strip("0") == one.answer[0].replace(".", "").lstrip("-").strip("0")
            worked += 1
    assert worked > 150
