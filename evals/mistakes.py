"""The kind of mistake in a completion. Every wrong completion has exactly one."""

from collections.abc import Sequence
from decimal import Decimal
from itertools import zip_longest
from typing import Any

from data_gen.own.formulas import is_formula
from evals.grader import first_line, read_numbers

# The nearest miss comes first. Where locales read a line differently, the nearest reading counts.
KINDS = (
    "order",
    "sign",
    "one_digit",
    "several_digits",
    "wrong_length",
    "wrong_formula",
    "not_extracted",
)


def mistake(row: dict[str, Any]) -> str | None:
    """Return the kind of mistake in a row of the probe's results, or None if it is right."""
    if row["correct"]:
        return None
    if not row["extracted"]:
        return "not_extracted"
    answer = row["answer"]
    if is_formula(answer):
        return "wrong_formula"
    texts = answer.split("; ") if isinstance(answer, str) else answer
    expected = [Decimal(text) for text in texts]
    line, _ = first_line(row.get("completion") or "")
    readings = read_numbers(line)
    # A generated comparison's identity lists its operands, and the smaller is a mistake of order.
    task, _, operands = row["problem"].partition(":")
    if task == "comparison" and any([Decimal(n)] in readings for n in operands.split()):
        return "order"
    kinds = [_kind(given, expected) for given in readings if len(given) == len(expected)]
    return min(kinds, key=KINDS.index, default="not_extracted")


def _kind(given: Sequence[Decimal], expected: Sequence[Decimal]) -> str:
    if sorted(given) == sorted(expected):
        return "order"
    wrong = 0
    for number, right in zip(given, expected, strict=True):
        (whole, fraction), (right_whole, right_fraction) = _digits(number), _digits(right)
        if len(whole) != len(right_whole):
            return "wrong_length"
        digits = zip_longest(whole + fraction, right_whole + right_fraction, fillvalue="0")
        wrong += sum(one != other for one, other in digits)
    if wrong == 0:
        return "sign"
    return "one_digit" if wrong == 1 else "several_digits"


def _digits(number: Decimal) -> tuple[str, str]:
    whole, _, fraction = f"{number.copy_abs():f}".partition(".")
    return whole, fraction
