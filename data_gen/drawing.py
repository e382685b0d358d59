"""Drawing the arithmetic problems of one split.

Stored studies rest on the order of the calls to `rng`, so that order must never change.
"""

import random
from collections.abc import Collection
from decimal import Decimal

from data_gen.problems import (
    COLUMN_TASKS,
    Problem,
    ProblemSettings,
    Split,
    decimal_places,
    draw_from_split,
    solve,
)


def draw_problem(
    task: str,
    settings: ProblemSettings,
    rng: random.Random,
    split: Split,
    taken: Collection[str] = (),
) -> Problem:
    """Return the next fair problem of the split whose identity is not `taken`."""
    return draw_from_split(lambda: _attempt(task, settings, rng), split, task, taken)


def _attempt(task: str, settings: ProblemSettings, rng: random.Random) -> Problem | None:
    """Draw a problem of any split, or return None if it would be unfair."""
    digits, places = rng.choice(settings.digits), rng.choice(settings.decimals)
    if task in COLUMN_TASKS:
        lengths = [digits, rng.choice([other for other in settings.digits if other <= digits])]
    else:
        # The lengths are equal, or counting the digits would answer the question.
        lengths = [digits] * (settings.list_length if task == "sorting" else 2)
    operands = [_operand(length, places, settings, rng) for length in lengths]
    rng.shuffle(operands)
    if task == "subtraction" and not settings.negative_share:
        operands.sort(reverse=True)
    if task not in COLUMN_TASKS and len(set(operands)) < len(operands):
        return None
    if task == "sorting" and operands == sorted(operands):
        return None
    # A trailing zero would make the smaller number too short to be a distractor.
    if task == "comparison" and len(set(map(decimal_places, operands))) > 1:
        return None
    return solve(task, tuple(operands))


def _operand(digits: int, places: int, settings: ProblemSettings, rng: random.Random) -> Decimal:
    scale = 10**places
    lowest = 10 ** (digits - 1) * scale if digits > 1 else 0
    highest = 10**digits * scale - 1
    if settings.largest is not None:
        highest = min(highest, settings.largest * scale)
    sign = -1 if rng.random() < settings.negative_share else 1
    return Decimal(sign * rng.randint(lowest, highest)).scaleb(-places)
