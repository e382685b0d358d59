"""STEM word problems with exact answers. Quotients are drawn first, so none needs rounding."""

import random
from collections.abc import Callable
from decimal import Decimal

from data_gen.problems import Problem

_Numbers = tuple[Decimal | int, ...]


def _tenths(rng: random.Random, low: int, high: int) -> Decimal:
    return Decimal(rng.randint(low * 10, high * 10)).scaleb(-1)


def _product(first: Decimal | int, second: Decimal | int) -> _Numbers:
    return first, second, first * second


def _quotient(quotient: Decimal | int, divisor: Decimal | int) -> _Numbers:
    return quotient * divisor, divisor, quotient


def _conversion(amount: Decimal | int, factor: int) -> _Numbers:
    return amount, amount * factor


def _percentage(percent: int, whole: int) -> _Numbers:
    return percent, whole, Decimal(percent * whole).scaleb(-2)


# Each kind gives its operands, in the order of the wording's {a} and {b}, and then its answer.
_KINDS: dict[str, Callable[[random.Random], _Numbers]] = {
    "kilometres_to_metres": lambda rng: _conversion(_tenths(rng, 1, 99), 1000),
    "metres_to_centimetres": lambda rng: _conversion(_tenths(rng, 1, 99), 100),
    "hours_to_minutes": lambda rng: _conversion(_tenths(rng, 1, 24), 60),
    "speed": lambda rng: _quotient(rng.randint(5, 130), rng.randint(2, 9)),
    "distance": lambda rng: _product(rng.randint(5, 130), rng.randint(2, 9)),
    "percentage": lambda rng: _percentage(5 * rng.randint(1, 19), 10 * rng.randint(1, 90)),
    "density": lambda rng: _quotient(_tenths(rng, 1, 12), rng.randint(2, 40)),
    "force": lambda rng: _product(rng.randint(2, 90), rng.randint(2, 12)),
    "voltage": lambda rng: _product(rng.randint(2, 12), rng.randint(2, 90)),
    "moles": lambda rng: _quotient(_tenths(rng, 1, 9), rng.choice((2, 16, 18, 28, 32, 40, 44, 98))),
}
STEM_KINDS = tuple(_KINDS)
STEM_OPERANDS = {kind: len(draw(random.Random(0))) - 1 for kind, draw in _KINDS.items()}


def draw_stem(kind: str, rng: random.Random) -> Problem:
    *operands, answer = map(Decimal, _KINDS[kind](rng))
    return Problem(kind, tuple(operands), (answer,))
