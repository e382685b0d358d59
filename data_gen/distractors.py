"""Near misses of the answer's length, for the likelihood endpoint."""

import random
from decimal import Decimal

from data_gen.problems import Problem, decimal_text

DISTRACTORS = 3


def draw_distractors(problem: Problem, rng: random.Random) -> list[tuple[Decimal, ...]]:
    """Return wrong answers that have one digit changed or, for a list, two numbers swapped."""
    if len(problem.answer) > 1:
        return _misordered(problem.answer, rng)
    (answer,) = problem.answer
    text = decimal_text(answer)
    # The mistake that matters in a comparison is the other operand.
    misses = [decimal_text(n) for n in problem.operands] if problem.task == "comparison" else []
    for distance in range(1, 10):
        changed = [
            f"{text[:place]}{(int(digit) + change) % 10}{text[place + 1 :]}"
            for place, digit in enumerate(text)
            if digit.isdigit()
            for change in (distance, -distance)
        ]
        rng.shuffle(changed)
        misses += changed
    # A leading or trailing zero would give a distractor away.
    fair = [
        miss
        for miss in dict.fromkeys(misses)
        if miss != text and len(miss) == len(text) and decimal_text(Decimal(miss)) == miss
    ]
    return [(Decimal(miss),) for miss in fair[:DISTRACTORS]]


def _misordered(answer: tuple[Decimal, ...], rng: random.Random) -> list[tuple[Decimal, ...]]:
    swaps = [(i, j) for j in range(len(answer)) for i in range(j)]
    rng.shuffle(swaps)
    swaps.sort(key=lambda swap: swap[1] - swap[0])
    misses = []
    for i, j in swaps[:DISTRACTORS]:
        miss = list(answer)
        miss[i], miss[j] = miss[j], miss[i]
        misses.append(tuple(miss))
    return misses
