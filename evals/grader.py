"""The dual-locale grader, which serves both the probe and the reward.

It uses no floats or tolerance, and evaluates no expression, so echoing a question earns nothing.
Only an answer that is declared a formula, by dollar signs, goes to math-verify.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from data_gen.base.errors import InputError
from data_gen.own.formulas import is_formula, looks_like_formula, same_formula

# Raise it when some completion comes to get another grade. Stored ones are then graded again.
GRADER = 2

_FIRST_LINE = re.compile(r"\s*([^\r\n]*)([\r\n]?)")
_PLAIN_EQUALS = re.compile(r"(?<![<>!=~])=(?![<>=])")
_NOT_PLAIN = re.compile(r"[0-9][eE][-+−]?[0-9]|[×x*·]\s*10\s*\^|(?<!\w)—[0-9]")
_MINUS = "[-−‐‑‒–－﹣]"
_SIGNED_MONEY = re.compile(rf"(?<!\w)({_MINUS})[A-Z]{{0,2}}\\?[$¢-¥\u20a0-\u20c0] ?(?=[0-9.])")
# What gives a number another value than its digits have. The grader works none of it out.
_OTHER_VALUE = re.compile(
    rf"""
    [√∛∜π±∓∞] | \\(?:sqrt|pi|pm|mp|infty|[cdt]?frac|overline|binom)(?![a-z])
    | (?<!\w){_MINUS}(?!-[ ])(?:\\,|[^\w\s.,>]+|[^\W\d]{{1,3}}\.?)[ ]?[0-9]  # -(6), -zł 6
    | ^[ ]*[<]=?[ ]?[0-9] | [0-9][백천만억]
    | [0-9][)}}]?[ ]?\^(?!\{{?(?:\\circ|o\b)) | \b[a-ln-rt-z]\^[ ]?[({{]*[0-9]
    | (?<![0-9])(?<![0-9][ ])(?:[≠≤≥]|!=|\\[nlg]eq?(?![a-z])) | \b[a-z][ ]?[<>]=?[ ]?-?[0-9]
    | (?i:\b(?:minus|moins|menos|минус|negative|ujemn[aey])[ ]?[({{$]?[ ]?[0-9])
    | (?i:\b(?:not|sqrt|root[ ]of|log|ln|exp|sin|cos|tan))[ ]?[({{$]?[ ]?[0-9]
    | (?:[负負]|マイナス|ลบ|根号|分之|分の)[ ]?[0-9]
    | [0-9](?:[kKi]|[ ]?\*?[ ]?pi|[ ]?(?i:squared|cubed|hundred|thousand|dozen|тыс\w*|млн|tausend
        |tys\w*|mln|mld|[mb]ill?i(?:on|ard)\w*|and[ ]a[ ]half))\b
    """,
    re.VERBOSE,
)
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese, Chinese and Korean put no space before a number.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3005-\u30ff\u3400-\u9fff\uac00-\ud7a3\uff66-\uff9f"
_ANSWER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)")
# Later in a line, such a comma may be a list's.
_BARE_COMMA = re.compile(r"^\s*([-+−‐‑‒–－﹣]?),(?=[0-9])")
_BESIDE_DIGIT = re.compile(r"(?<=[0-9])[^\x00-\x7f]|[^\x00-\x7f](?=[0-9])")


def _reading(thousands: str, mark: str) -> re.Pattern[str]:
    return re.compile(
        rf"""
        (?<=[^\W\d_{_UNSPACED}])[0-9]+(?:[.,][0-9]+)*   # after a letter, as in cm3: no number
        | (?P<sign>(?<![0-9])[-+−‐‑‒–－﹣])?
          (?:
            (?P<whole>[1-9][0-9]{{0,2}}(?:{thousands}[0-9]{{3}}(?![0-9]))+|[0-9]+)
            (?:{mark}(?P<fraction>[0-9]+))?
          | (?<![\w.])\.(?P<bare>[0-9]+)                # .5 is a half in any locale, never 5
          )
        """,
        re.VERBOSE,
    )


_READINGS = (_reading(",", r"\."), _reading(r"[^\S\t]", ","), _reading(r"\.", ","))


@dataclass(frozen=True)
class Grade:
    correct: bool
    extracted: bool


def grade(completion: str, answer: str | Sequence[str], *, cut_off: bool = False) -> Grade:
    """Grade a completion against a decimal string, a list of them, or a `$formula$`.

    `cut_off` says that a length limit ended the completion, so an unfinished line is not read.
    """
    line, line_end = first_line(completion)
    if cut_off and not line_end:
        line = ""
    only = answer[0] if isinstance(answer, list | tuple) and len(answer) == 1 else answer
    if isinstance(only, str) and is_formula(only):
        return _grade_formula(line, only)
    expected, readings = _expected(answer), read_numbers(line)
    return Grade(
        correct=expected in readings,
        extracted=any(len(numbers) == len(expected) for numbers in readings),
    )


def read_numbers(line: str) -> list[list[Decimal]]:
    """The line's numbers as each locale reads them; no reading if they are not plain."""
    line = _BARE_COMMA.sub(r"\1.", _PLAIN_EQUALS.split(line)[-1])
    line = _SIGNED_MONEY.sub(r"\1", line)
    return [] if _is_not_plain(line) else [_numbers(line, reading) for reading in _READINGS]


def _grade_formula(line: str, answer: str) -> Grade:
    if not _PLAIN_EQUALS.search(answer):
        line = _PLAIN_EQUALS.split(line)[-1]
    correct = same_formula(line, answer)
    return Grade(correct=correct, extracted=correct or looks_like_formula(line, answer))


def first_line(completion: str) -> tuple[str, str]:
    """The first non-blank line, and its line end if it has one."""
    match = _FIRST_LINE.match(completion)
    assert match is not None
    return match[1], match[2]


def _expected(answer: str | Sequence[str]) -> list[Decimal]:
    texts = [answer] if isinstance(answer, str) or not isinstance(answer, Sequence) else answer
    if not texts or not all(isinstance(text, str) and _ANSWER.fullmatch(text) for text in texts):
        raise InputError(f"the answer {answer!r} must be a string like '-1.5', or a list of them")
    return [Decimal(text) for text in texts]


def _is_not_plain(line: str) -> bool:
    """Scientific notation, 10², 4½, √3 and —5, whose plain digits may not be their value."""
    touching = _BESIDE_DIGIT.findall(line)
    is_marked = _NOT_PLAIN.search(line) or _OTHER_VALUE.search(line)
    return bool(is_marked) or any(char.isnumeric() for char in touching)


def _numbers(line: str, reading: re.Pattern[str]) -> list[Decimal]:
    numbers = []
    for match in reading.finditer(line):
        if match["whole"] or match["bare"]:
            sign = "" if match["sign"] in (None, "+") else "-"
            whole = re.sub("[^0-9]", "", match["whole"] or "0")
            numbers.append(Decimal(f"{sign}{whole}.{match['fraction'] or match['bare'] or 0}"))
    return numbers
