"""Drawing the arithmetic problems of one split.

Most draws belong to another split, so they are made and judged as whole numbers. Each random choice
takes the bits that `random`'s `choice`, `randint` and `shuffle` would: stored studies rest on that.
"""

import random
from collections.abc import Collection
from decimal import Decimal

from data_gen.problems import (
    COLUMN_TASKS,
    DRAWS_BEFORE_GIVING_UP,
    Problem,
    ProblemSettings,
    Split,
    decimal_places,
    ran_out,
    solve,
    split_of,
)

# The lowest operand, how many there are, and that count's length in bits.
_Range = tuple[int, int, int]


class Drawer:
    def __init__(self, settings: ProblemSettings) -> None:
        self.settings = settings
        # Task, then digits, then decimal places, then the choices of the operands' ranges.
        self._kinds: dict[str, list[list[tuple[int, list[list[_Range]]]]]] = {}

    def draw(
        self, task: str, rng: random.Random, split: Split, taken: Collection[str] = ()
    ) -> Problem:
        """The next fair problem that belongs to the split and is not taken."""
        kinds = self._kinds.get(task) or self._kinds.setdefault(task, self._kinds_of(task))
        random_bits, uniform, negative = rng.getrandbits, rng.random, self.settings.negative_share
        lengths, scales, is_column = len(kinds), len(kinds[0]), task in COLUMN_TASKS
        length_bits, scale_bits = lengths.bit_length(), scales.bit_length()
        for _ in range(DRAWS_BEFORE_GIVING_UP):
            while (length := random_bits(length_bits)) >= lengths:
                pass
            while (scale := random_bits(scale_bits)) >= scales:
                pass
            (places, choices), choice = kinds[length][scale], 0
            while is_column and (choice := random_bits(len(choices).bit_length())) >= len(choices):
                pass
            units = []
            for low, count, bits in choices[choice]:
                is_negative = uniform() < negative
                while (above := random_bits(bits)) >= count:
                    pass
                units.append(-low - above if is_negative else low + above)
            for last in range(len(units) - 1, 0, -1):
                while (other := random_bits((last + 1).bit_length())) > last:
                    pass
                units[last], units[other] = units[other], units[last]
            identity = f"{task}:{_spelled(sorted(units), places)}"
            is_free = split_of(identity) == split and identity not in taken
            if is_free and (problem := self._if_fair(task, units, places, identity)):
                return problem
        raise ran_out(split, task, len(taken))

    def _if_fair(self, task: str, units: list[int], places: int, identity: str) -> Problem | None:
        if task == "subtraction" and not self.settings.negative_share:
            units.sort(reverse=True)
        if task not in COLUMN_TASKS and len(set(units)) < len(units):
            return None
        if task == "sorting" and units == sorted(units):
            return None
        operands = tuple([Decimal(one).scaleb(-places) for one in units])
        # A trailing zero would make the smaller number too short to be a distractor.
        if task == "comparison" and places and len(set(map(decimal_places, operands))) > 1:
            return None
        problem = solve(task, operands, identity)
        return None if places >= 3 and problem.ambiguous else problem

    def _kinds_of(self, task: str) -> list[list[tuple[int, list[list[_Range]]]]]:
        settings = self.settings

        def choices(digits: int, places: int) -> list[list[_Range]]:
            own = self._range(digits, places)
            if task in COLUMN_TASKS:
                return [[own, self._range(n, places)] for n in settings.digits if n <= digits]
            # Equal lengths, or counting the digits would answer the question.
            return [[own] * (settings.list_length if task == "sorting" else 2)]

        return [
            [(places, choices(digits, places)) for places in settings.decimals]
            for digits in settings.digits
        ]

    def _range(self, digits: int, places: int) -> _Range:
        scale = 10**places
        low, high = 10 ** (digits - 1) * scale if digits > 1 else 0, 10**digits * scale - 1
        if self.settings.largest is not None:
            high = min(high, self.settings.largest * scale)
        return low, high - low + 1, (high - low + 1).bit_length()


def _spelled(units: list[int], places: int) -> str:
    """As `decimal_text` would."""
    if not places:
        return " ".join(map(str, units))
    texts = []
    for one in units:
        digits = str(one).zfill(places + 1 + (one < 0))
        fraction = digits[-places:].rstrip("0")
        texts.append(f"{digits[:-places]}.{fraction}" if fraction else digits[:-places])
    return " ".join(texts)
