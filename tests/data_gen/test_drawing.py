import random
from decimal import Decimal
from functools import partial

from hypothesis import given, settings
from hypothesis import strategies as st

from data_gen.drawing import Drawer
from data_gen.problems import (
    COLUMN_TASKS,
    SPLIT_PERCENT,
    TASKS,
    ProblemSettings,
    decimal_places,
    draw_from_split,
    solve,
)


def plain_operand(digits, places, problems, rng):
    scale = 10**places
    low, high = 10 ** (digits - 1) * scale if digits > 1 else 0, 10**digits * scale - 1
    if problems.largest is not None:
        high = min(high, problems.largest * scale)
    sign = -1 if rng.random() < problems.negative_share else 1
    return Decimal(sign * rng.randint(low, high)).scaleb(-places)


def plain_attempt(task, problems, rng):
    digits, places = rng.choice(problems.digits), rng.choice(problems.decimals)
    if task in COLUMN_TASKS:
        lengths = [digits, rng.choice([other for other in problems.digits if other <= digits])]
    else:
        lengths = [digits] * (problems.list_length if task == "sorting" else 2)
    operands = [plain_operand(length, places, problems, rng) for length in lengths]
    rng.shuffle(operands)
    if task == "subtraction" and not problems.negative_share:
        operands.sort(reverse=True)
    if task not in COLUMN_TASKS and len(set(operands)) < len(operands):
        return None
    if task == "comparison" and len(set(map(decimal_places, operands))) > 1:
        return None
    return None if task == "sorting" and operands == sorted(operands) else solve(task, (*operands,))


@settings(max_examples=150)
@given(
    task=st.sampled_from(TASKS),
    split=st.sampled_from(list(SPLIT_PERCENT)),
    digits=st.lists(st.sampled_from([1, 2, 3, 9, 18]), max_size=3),
    decimals=st.lists(st.sampled_from([0, 1, 2, 4, 8]), min_size=1, max_size=3),
    negative_share=st.sampled_from([0, 0.4, 1]),
    list_length=st.integers(3, 9),
    is_capped=st.booleans(),
    seed=st.integers(),
)
def test_problems_are_those_that_plain_draws_give(task, split, digits, is_capped, seed, **keys):
    digits = [*digits, 2]
    largest = 4 * 10 ** (max(digits) - 1) if is_capped else None
    problems = ProblemSettings(digits=digits, largest=largest, **keys)
    fast, plain, taken = random.Random(seed), random.Random(seed), set()
    for _ in range(5):
        drawn = Drawer(problems).draw(task, fast, split, taken)
        expected = draw_from_split(
            partial(plain_attempt, task, problems, plain), split, task, taken
        )
        assert (repr(drawn), drawn.identity) == (repr(expected), expected.identity)
        taken.add(drawn.identity)
    assert fast.getstate() == plain.getstate()
