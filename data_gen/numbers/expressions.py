"""A four-choice continuation test of ArithMark 2.0's kind. The generated one is not ArithMark."""

import random
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from data_gen.base.errors import InputError
from data_gen.base.files import PathText
from data_gen.base.tables import TableFile
from data_gen.numbers.questions import OPERATIONS, Question
from data_gen.problems import identity_of

CHOICES = 4
# These are the shares of items with one, two and three operations.
_TIERS = (0.5, 0.3, 0.2)
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2}
_NUMBER_PRECEDENCE = 3


class _Expression(NamedTuple):
    text: str
    value: int
    precedence: int


@dataclass(frozen=True)
class Choice:
    context: str
    endings: tuple[str, ...]
    label: int

    @property
    def identity(self) -> str:
        return expression_identity(self.context)

    @property
    def operations(self) -> int:
        return sum(map(self.context.count, "+-*/×÷"))


def expression_identity(context: str) -> str:
    """Return a name that ignores order, spacing and parentheses, so no rearrangement leaks."""
    text = context.translate(str.maketrans("×÷()=", "*/   "))
    if single := re.fullmatch(r"\s*([0-9]+)\s*([-+*/])\s*([0-9]+)\s*", text):
        # This is the same problem as in that operation's task, and so in the same split.
        return identity_of(OPERATIONS[single[2]], [Decimal(single[1]), Decimal(single[3])])
    for sign in _PRECEDENCE:
        text = text.replace(sign, f" {sign} ")
    return "expression:" + " ".join(sorted(text.split()))


def draw_expression(rng: random.Random) -> Question:
    (operations,) = rng.choices((1, 2, 3), _TIERS)
    while (found := _expression(operations, rng)) is None:
        pass
    text, value, _ = found
    return Question("expression", expression_identity(text), f"{text} =", (Decimal(value),))


def _expression(operations: int, rng: random.Random) -> _Expression | None:
    """Draw an expression, or return None unless every part is a whole number from 0 to 999."""
    if not operations:
        number = rng.randint(1, rng.choice((9, 99)))
        return _Expression(str(number), number, _NUMBER_PRECEDENCE)
    on_left = rng.randrange(operations)
    left, right = _expression(on_left, rng), _expression(operations - 1 - on_left, rng)
    sign = rng.choice(list(_PRECEDENCE))
    if left is None or right is None:
        return None
    a, b, precedence = left.value, right.value, _PRECEDENCE[sign]
    if sign == "/" and (b == 0 or a % b):
        return None
    value = a // b if sign == "/" else {"+": a + b, "-": a - b, "*": a * b}[sign]
    first = f"({left.text})" if left.precedence < precedence else left.text
    second = f"({right.text})" if right.precedence <= precedence else right.text
    return _Expression(f"{first} {sign} {second}", value, precedence) if 0 <= value <= 999 else None


def as_choice(question: Question, rng: random.Random) -> Choice:
    """Return the question with four endings, which pair two tens with two units.

    So no one digit settles it, and the answer is not the odd one out.
    """
    value = int(question.answer[0])
    tens, unit = divmod(value, 10)
    others = [digit for digit in range(10) if digit != unit]
    if tens:
        near = rng.choice([n for n in (tens - 1, tens + 1) if n and len(str(n)) == len(str(tens))])
        other = rng.choice(others)
        options = [10 * high + low for high in (tens, near) for low in (unit, other)]
    else:
        options = [value, *rng.sample(others, CHOICES - 1)]
    rng.shuffle(options)
    return Choice(question.prompt, tuple(f" {n}" for n in options), options.index(value))


def read_choices(path: PathText) -> list[Choice]:
    """Read a file with ArithMark's columns: ctx, endings, and label counted from 0."""
    table = TableFile(path).read(["ctx", "endings", "label"])
    contexts, endings = (table.labels(name).to_pylist() for name in ("ctx", "endings"))
    found = []
    for row, context, joined, label in zip(
        table.rows, contexts, endings, table.integers("label"), strict=True
    ):
        options = tuple(f" {option.strip()}" for option in joined.split(";"))
        if len(options) != CHOICES or len(set(options)) < CHOICES or not 0 <= label < CHOICES:
            raise InputError(
                f"{path}, {table.row_word} {row}: there must be {CHOICES} different endings, and a "
                f"label from 0 to {CHOICES - 1}."
            )
        found.append(Choice(context, options, int(label)))
    return found
