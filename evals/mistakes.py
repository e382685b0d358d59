"""The kind of mistake in a completion. Every wrong completion has exactly one."""

from collections.abc import Sequence
from decimal import Decimal
from itertools import zip_longest
from typing import Any

from data_gen.own.formulas import is_formula
from evals.grader import first_line, read_numbers

# From the nearest miss on. Where locales read a line differently, the nearest reading counts.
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
    """For a row of the probe's results; None if it is right."""
    if row["correct"]:
        return None
    if not row["extracted"]:
        return "not_extracted"
    answer = row["answer"]
    if is_formula(answer):
        return "wrong_formula"
    expected = [
        Decimal(text) for text in (answer.split("; ") if isinstance(answer, str) else answer)
    ]
    readings = read_numbers(first_line(row.get("completion") or "")[0])
    # A generated comparison's identity lists its operands, and the smaller is a mistake of order.
    task, _, operands = row["problem"].partition(":")
    if task == "comparison" and any([Decimal(n)] in readings for n in operands.split()):
        return "order"
    kinds = [_kind(given, expected) for given in readings if len(given) == len(expected)]
    return min(kinds, key=KINDS.index, default="not_extracted")


def _kind(given: Sequence[Decimal], expected: Sequence[Decimal]) -> str:
    if sorted(given) == sorted(expected):
        return "order"
    pairs = [(_digits(a), _digits(b)) for a, b in zip(given, expected, strict=True)]
    if any(len(a[0]) != len(b[0]) for a, b in pairs):
        return "wrong_length"
    wrong = sum(
        x != y for a, b in pairs for x, y in zip_longest("".join(a), "".join(b), fillvalue="0")
    )
    return ("sign", "one_digit", "several_digits")[min(wrong, 2)]


def _digits(number: Decimal) -> tuple[str, str]:
    whole, _, fraction = f"{number.copy_abs():f}".partition(".")
    return whole, fraction
