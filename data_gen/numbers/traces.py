"""The calculator's problems, and reading the traces that solve them."""

import random
import re
from dataclasses import dataclass
from decimal import Decimal
from itertools import zip_longest
from typing import Literal, TypedDict

from data_gen.base.errors import InputError
from data_gen.numbers import steps
from data_gen.numbers.questions import OPERATIONS, Question, from_split
from data_gen.problems import Split

Grammar = Literal["plain", "split"]

_MARKS = "pad bos eos add sub mul div pos neg state step term col qmul rem round ans nan"
TOKENS = (*"0123456789+-*/=.", *(f"<{mark}>" for mark in _MARKS.split()))
LONGEST: dict[Grammar, int] = {"plain": 176, "split": 280}
NAN = "NAN"
_DIGITS_BEFORE_THOUSANDTHS = 5

_PROBLEM = re.compile(r"\s*([-+]?)\s*([0-9]+)\s*([-+*/])\s*([-+]?)\s*([0-9]+)\s*=?\s*")
_TYPED = str.maketrans("x×÷−", "**/-")
_STEP = re.compile(r"<[a-z]+>[^<]*|[^<]+")
_RESULT = re.compile(
    r"<(add|sub|mul|div)>(?:<state>[0-9]*(?:<term>[0-9]*)+)?<(pos|neg)>.*<ans>([0-9]+(?:\.[0-9]+)?)"
)
_NAMES = {
    "<state>": "operands",
    "<step>": "next digits",
    "<term>": "digit product",
    "<col>": "column's digit and carry",
    "<qmul>": "quotient digit and its product",
    "<rem>": "remainder",
    "<round>": "quotient's digits",
    "<ans>": "answer",
    "<pos>": "sign",
    "<neg>": "sign",
}
# The split grammar has no tokens of its own, so these marks mean something else in its steps.
_OWN_NAMES = {
    "<add>": {"<term>": "comparison"},
    "<sub>": {"<term>": "comparison"},
    "<div>": {
        "<mul>": "guessed digit",
        "<term>": "guess's product",
        "<sub>": "difference",
        "<col>": "quotient digit",
        "<add>": "rounding",
    },
}


class WrongStep(TypedDict):
    number: int
    name: str
    written: str
    expected: str


@dataclass(frozen=True)
class Calculation:
    a: int
    sign: str
    b: int

    @classmethod
    def parse(cls, text: str) -> "Calculation":
        match = _PROBLEM.fullmatch(text.translate(_TYPED))
        if not match:
            raise InputError(
                f"{text[:60]!r} is not a problem for the calculator. Write two whole numbers "
                "with one of + - * / between them, such as 842/37."
            )
        if any(len(digits.lstrip("0")) > 3 for digits in (match[2], match[5])):
            raise InputError(f"{text[:60]!r} is out of range. Operands go from -999 to 999.")
        # The zeros go first, since `int` refuses thousands of digits.
        a, b = (int(f"{match[n]}{match[n + 1].lstrip('0') or 0}") for n in (1, 4))
        return cls(a, match[3], b)

    @property
    def prompt(self) -> str:
        return f"{self.a}{self.sign}{self.b}="

    @property
    def identity(self) -> str:
        """Return a name without signs and order, since those leave most of a trace as it is."""
        kind = "+" if self.sign == "-" else self.sign
        return f"calculation:{kind} {sorted((abs(self.a), abs(self.b)))}"

    def trace(self, grammar: Grammar, written: str = "") -> str:
        """Return the right steps. Where several are right, follow `written`, a model's attempt."""
        a, b = self.a, -self.b if self.sign == "-" else self.b
        if self.sign in "+-":
            return steps.plain_sum(a, b) if grammar == "plain" else steps.split_sum(a, b)
        if self.sign == "*":
            return steps.product(a, b)
        if not b:
            return "<nan>"
        if grammar == "plain":
            return steps.plain_quotient(a, b)
        return steps.split_quotient(a, b, map(int, re.findall("<mul>([0-9])", written)))

    def training_trace(self, grammar: Grammar, rng: random.Random) -> str:
        """Return the right steps, in which a quotient's third decimal is guessed loosely.

        The nearest digit there would be the rounded one. A model would copy that guess instead of
        rounding, and so be wrong whenever its own guess is the other digit that the check allows.
        """
        if grammar == "plain" or self.sign != "/" or not self.b:
            return self.trace(grammar)
        thousandths, rest = divmod(1000 * abs(self.a), abs(self.b))
        # The nearest digit stays the likelier one.
        is_high = rng.random() < rest / abs(self.b)
        guess = min(thousandths % 10 + is_high, 9)
        return steps.split_quotient(self.a, self.b, [*[None] * _DIGITS_BEFORE_THOUSANDTHS, guess])


def answer_of(trace: str) -> str | None:
    """Return the result that a trace gives, or None where it gives none."""
    if trace == "<nan>":
        return NAN
    if not (match := _RESULT.fullmatch(trace)):
        return None
    size = Decimal(match[3] if match[1] == "div" else match[3][::-1])
    return f"{'-' if size and match[2] == 'neg' else ''}{size.normalize():f}"


def first_wrong_step(written: str, reference: str) -> WrongStep | None:
    pairs = zip_longest(_STEP.findall(written), _STEP.findall(reference), fillvalue="")
    names = _NAMES | _OWN_NAMES.get(reference[:5], {})
    for number, (step, expected) in enumerate(pairs, start=1):
        if step != expected:
            mark = expected[: expected.find(">") + 1]
            name = names.get(mark, "operation" if expected else "end")
            return {"number": number, "name": name, "written": step, "expected": expected}
    return None


def draw_calculation(sign: str, split: Split, rng: random.Random, *, uniform: bool) -> Question:
    """Draw a problem. Unless `uniform`, it favours the cases that a model learns last."""
    aimed = _division_operands if sign == "/" else _column_operands

    def attempt() -> Question:
        a, b = _uniform_operands(rng) if uniform else aimed(rng)
        one = Calculation(rng.choice((a, -a)), sign, rng.choice((b, -b)))
        return Question(OPERATIONS[sign], one.identity, one.prompt, ())

    return from_split(attempt, split)


def _uniform_operands(rng: random.Random) -> tuple[int, int]:
    return rng.randint(0, 999), rng.randint(0, 999)


def _column_operands(rng: random.Random) -> tuple[int, int]:
    """Favour short operands, near ties and long carries."""
    a, b = _uniform_operands(rng)
    scenario = rng.random()
    if scenario < 0.25:
        a, b = a % 10 ** rng.randint(1, 3), b % 10 ** rng.randint(1, 3)
    elif scenario < 0.45:
        target = rng.choice((a, a, 999 - a))
        direction = rng.randint(-1, 1)
        distance = rng.randint(0, 10 ** rng.randint(0, 2))
        b = min(max(target + direction * distance, 0), 999)
    return a, b


def _division_operands(rng: random.Random) -> tuple[int, int]:
    """Favour digits that are hard to guess, and quotients whose rounding carries through nines."""
    a, b = _column_operands(rng) if rng.random() < 0.15 else _uniform_operands(rng)
    if rng.random() < 0.45:
        # A small divisor's later digits matter most to a guess, and few uniform divisors are small.
        b = int(10 ** rng.uniform(0.5, 3))
    if b and rng.random() < 0.3:
        # Only one uniform quotient in 20 carries through a nine, and one in 200 through two.
        dividends = rng.sample(range(1000), rng.choice((20, 200)))
        a = max(dividends, key=lambda dividend: _rounding_carries(dividend, b))
    return a, b


def _rounding_carries(a: int, b: int) -> int:
    """Count the columns that carry when the quotient is rounded to three decimals."""
    digits = a * 10_000 // b
    return sum(digits % 10**place + 5 >= 10**place for place in range(1, 7))
