"""The calculator's problems, and their traces in micro-steps. docs/numbers.md has the grammar."""

import random
import re
from dataclasses import dataclass
from decimal import Decimal
from itertools import zip_longest

from data_gen.base.errors import InputError
from data_gen.numbers.questions import OPERATIONS, Question, from_split
from data_gen.problems import Split

_MARKS = "pad bos eos add sub mul div pos neg state step term col qmul rem round ans nan"
TOKENS = (*"0123456789+-*/=.", *(f"<{mark}>" for mark in _MARKS.split()))
LONGEST = 176
NAN = "NAN"

_PROBLEM = re.compile(r"\s*([-+]?)\s*([0-9]+)\s*([-+*/])\s*([-+]?)\s*([0-9]+)\s*=?\s*")
_TYPED = str.maketrans("x×÷−", "**/-")
_STEP = re.compile(r"<[a-z]+>[^<]*|[^<]+")
_RESULT = re.compile(r"<(add|sub|mul|div)><(pos|neg)>.*<ans>([0-9]+(?:\.[0-9]+)?)")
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
        a, b = (int(f"{match[n]}{match[n + 1].lstrip('0') or 0}") for n in (1, 4))
        return cls(a, match[3], b)

    @property
    def prompt(self) -> str:
        return f"{self.a}{self.sign}{self.b}="

    @property
    def identity(self) -> str:
        """Signs and order are left out, since they leave most of a trace as it is."""
        kind = "+" if self.sign == "-" else self.sign
        return f"calculation:{kind} {sorted((abs(self.a), abs(self.b)))}"

    @property
    def trace(self) -> str:
        if self.sign in "+-":
            return _sum(self.a, self.b if self.sign == "+" else -self.b)
        if self.sign == "*":
            return _product(self.a, self.b)
        return _quotient(self.a, self.b) if self.b else "<nan>"


def _backwards(number: int, width: int) -> str:
    return f"{number:0{width}}"[::-1]


def _sign(result: int) -> str:
    return "<neg>" if result < 0 else "<pos>"


def _sum(a: int, b: int) -> str:
    direction, x, y = (-1 if a * b < 0 else 1), abs(a), abs(b)
    if direction < 0:
        x, y = max(x, y), min(x, y)
    first, second = _backwards(x, 3), _backwards(y, 3)
    text = f"{'<add>' if direction > 0 else '<sub>'}{_sign(a + b)}<state>{first}{second}"
    carry, digits = 0, ""
    for p, q in zip(first, second, strict=True):
        out, digit = divmod(int(p) + direction * (int(q) + carry), 10)
        text += f"<step>{p}{q}{carry}<col>{digit}{abs(out)}"
        carry, digits = abs(out), f"{digits}{digit}"
    return f"{text}<ans>{digits}{carry}"


def _product(a: int, b: int) -> str:
    first, second = _backwards(abs(a), 3), _backwards(abs(b), 3)
    text, carry, digits = f"<mul>{_sign(a * b)}<state>{first}{second}", 0, ""
    for column in range(5):
        text, total = f"{text}<step>{_backwards(carry, 2)}", carry
        for i in range(max(0, column - 2), min(column, 2) + 1):
            p, q = int(first[i]), int(second[column - i])
            total += p * q
            text += f"<term>{p}{q}{_backwards(p * q, 2)}{_backwards(total, 3)}"
        carry, digit = divmod(total, 10)
        text, digits = f"{text}<col>{digit}{_backwards(carry, 2)}", f"{digits}{digit}"
    return f"{text}<ans>{digits}{carry}"


def _quotient(a: int, b: int) -> str:
    text, rest, digits = f"<div>{_sign(a * b)}<state>{abs(a):03}{abs(b):03}", 0, ""
    for digit in f"{abs(a):03}0000":
        part = 10 * rest + int(digit)
        times, left = divmod(part, abs(b))
        text += f"<step>{rest:03}{digit}{part:04}<qmul>{times}{times * abs(b):04}<rem>{left:03}"
        rest, digits = left, f"{digits}{times}"
    whole, thousandths = divmod((int(digits) + 5) // 10, 1000)
    return f"{text}<round>{digits}<ans>{whole:03}.{thousandths:03}"


def answer_of(trace: str) -> str | None:
    """What a trace gives as its result; None where it gives none."""
    if trace == "<nan>":
        return NAN
    if not (match := _RESULT.fullmatch(trace)):
        return None
    size = Decimal(match[3] if match[1] == "div" else match[3][::-1])
    return f"{'-' if size and match[2] == 'neg' else ''}{size.normalize():f}"


def first_wrong_step(written: str, reference: str) -> dict[str, object] | None:
    pairs = zip_longest(_STEP.findall(written), _STEP.findall(reference), fillvalue="")
    for number, (step, expected) in enumerate(pairs, start=1):
        if step != expected:
            name = _NAMES.get(
                expected[: expected.find(">") + 1], "operation" if expected else "end"
            )
            return {"number": number, "name": name, "written": step, "expected": expected}
    return None


def draw_calculation(sign: str, split: Split, rng: random.Random, *, uniform: bool) -> Question:
    """Unless `uniform`, short operands, near-cancellation and long carries come far more often."""

    def attempt() -> Question:
        a, b = rng.randint(0, 999), rng.randint(0, 999)
        scenario = 1.0 if uniform else rng.random()
        if scenario < 0.25:
            a, b = a % 10 ** rng.randint(1, 3), b % 10 ** rng.randint(1, 3)
        elif scenario < 0.45:
            near = rng.choice((a, a, 999 - a)) + rng.randint(-1, 1) * rng.randint(
                0, 10 ** rng.randint(0, 2)
            )
            b = min(max(near, 0), 999)
        one = Calculation(rng.choice((a, -a)), sign, rng.choice((b, -b)))
        return Question(OPERATIONS[sign], one.identity, one.prompt, ())

    return from_split(attempt, split)
