"""The column method on one line, as a scratchpad before a study's answers."""

from dataclasses import replace
from decimal import Decimal

from data_gen.examples import Example
from data_gen.problems import COLUMN_TASKS, ProblemSettings, decimal_places

_COLUMN_BYTES = len(" 7+5+0>12")


def with_scratchpad(example: Example) -> Example:
    """Return a sum or difference with its columns before the answer, and any other as it is.

    The units come first. A column has two digits and the carry, then the next carry and the digit.
    The grader takes the answer from after the `=`.
    """
    task, _, written = example.problems[-1].partition(":")
    if task not in COLUMN_TASKS:
        return example
    small, large = sorted(abs(Decimal(text)) for text in written.split())
    direction = 1 if abs(Decimal(example.answer[0])) == large + small else -1
    places = max(map(decimal_places, (small, large)))
    first, second = (str(int(number.scaleb(places)))[::-1] for number in (large, small))
    sign = "+" if direction > 0 else "-"
    carry, columns = 0, ""
    for p, q in zip(first, second.ljust(len(first), "0"), strict=True):
        out, digit = divmod(int(p) + direction * (int(q) + carry), 10)
        columns += f" {p}{sign}{q}{sign}{carry}>{abs(out)}{digit}"
        carry = abs(out)
    return replace(example, completion=f"{columns} ={example.completion}")


def scratchpad_bytes(problems: ProblemSettings) -> int:
    """Return the most bytes that a scratchpad adds to a completion."""
    return _COLUMN_BYTES * (max(problems.digits) + max(problems.decimals)) + len(" =")
