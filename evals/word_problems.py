"""Grading a worked solution of GSM8K's form with math-verify."""

import logging
import re
from typing import Any

from math_verify import ExprExtractionConfig, parse, verify

from evals.grader import Grade, read_numbers

# math-verify would evaluate an unworked `5+7`, or take hours over a tower of powers. A result that
# is one short number needs none of its timeouts, which work on the main thread only.
_RESULT = re.compile(r"\s*\$?(-?[0-9][0-9,]{0,29}(?:\.[0-9]{1,30})?)([^0-9]*)")
# Its warnings that the timeouts are off therefore say nothing.
for _part in ("parser", "grader"):
    logging.getLogger(f"math_verify.{_part}").setLevel(logging.ERROR)


def grade_solution(completion: str, answer: str, *, cut_off: bool) -> Grade:
    _, marker, result = completion.partition("####")
    number = _RESULT.fullmatch(result) if marker and not cut_off else None
    # The grader says whether anything beside the digits may change their value, as in 3 million.
    found = _parse(number[1]) if number and read_numbers(result) else None
    if not found:
        return Grade(correct=False, extracted=False)
    is_right = verify(_parse(answer), found, timeout_seconds=None, raise_on_error=True)
    return Grade(correct=bool(is_right), extracted=True)


def _parse(text: str) -> list[Any]:
    return parse(text, [ExprExtractionConfig()], parsing_timeout=None, raise_on_error=True)
