"""Exact match, log-sMAPE and R², as in the BitTokens paper."""

import math
import re
from collections.abc import Sequence
from decimal import Context, Decimal, localcontext

_NUMBER = re.compile(r"-?(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)")
_EXACT = Context(prec=2000)
_EPSILON = Decimal("1e-100")


def read_answer(completion: str, count: int) -> list[Decimal] | None:
    """Return the `count` numbers between semicolons, or None if there is anything else."""
    parts = [part.strip() for part in completion.split(";")]
    is_readable = len(parts) == count and all(map(_NUMBER.fullmatch, parts))
    return list(map(Decimal, parts)) if is_readable else None


def is_exact(given: Decimal, true: Decimal) -> bool:
    """Tell whether it is right to 14 significant digits or 14 decimals, and to within 1."""
    with localcontext(_EXACT):
        decimals = min(max(14 - _magnitude(true), 0), 14)
        return abs(given - true) < Decimal(1).scaleb(-decimals)


def _magnitude(value: Decimal) -> int:
    """Return the logarithm to base ten of the value's size, rounded up. Zero gives 0."""
    if not value:
        return 0
    exponent = value.adjusted()
    return exponent if abs(value) == Decimal(1).scaleb(exponent) else exponent + 1


def log_smape(given: Decimal, true: Decimal) -> float:
    """Return about the share of 15 digits that are right. It is no accuracy."""
    with localcontext(_EXACT):
        error, size = abs(given - true), abs(given) + abs(true) + _EPSILON
    return max(0.0, min(1.0, -math.log10(float(error / size) + float(_EPSILON)) / 15))


def r_squared(given: Sequence[Decimal], true: Sequence[Decimal]) -> float | None:
    """Return R², or None if the true answers do not vary."""
    mean = sum(true, Decimal(0)) / len(true)
    spread = sum((y - mean) ** 2 for y in true)
    if not spread:
        return None
    found = float(1 - sum((x - y) ** 2 for x, y in zip(given, true, strict=True)) / spread)
    # JSON has no infinity, so a wild output is capped.
    return max(found, -1e300)
