"""Ten tasks over wide magnitudes, after the BitTokens paper (arXiv 2510.06824), and expressions."""

import math
import operator
import random
import statistics
from collections.abc import Callable
from decimal import Context, Decimal, localcontext
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from data_gen.base.settings import Settings
from data_gen.numbers.expressions import draw_expression
from data_gen.numbers.questions import Question, from_split
from data_gen.problems import Split, decimal_text, identity_of, split_of

Task = Literal[
    "addition",
    "subtraction",
    "multiplication",
    "division",
    "power",
    "min_max",
    "interval",
    "sorting",
    "mean",
    "deviation",
    "expression",
]

_OPERATORS: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "addition": ("+", operator.add),
    "subtraction": ("-", operator.sub),
    "multiplication": ("*", operator.mul),
    "division": ("/", operator.truediv),
    "power": ("^", operator.pow),
}
# Doubling one operand of these tasks only doubles or halves the answer.
SCALING = ("multiplication", "division")
# Every power of whole operands is exact. Other results are rounded to what a float holds.
_WORKING, _ANSWER = Context(prec=1800), Context(prec=15)


class TaskSettings(Settings):
    """Which tasks the number encodings are trained and tested on, and with which operands."""

    names: tuple[Task, ...] = Field(("addition",), min_length=1)
    """The tasks to train and to test on."""

    digits: (
        Annotated[tuple[Annotated[int, Field(ge=1, le=200)], ...], Field(min_length=1)] | None
    ) = None
    """The lengths of whole operands, each at most 200. In division they are the lengths of the
    divisor and the quotient. With None and no `bits`, operands spread over the `decades`."""

    bits: tuple[Annotated[int, Field(ge=1, le=600)], ...] = ()
    """The lengths of whole operands in binary, each at most 600, in the place of `digits`."""

    decades: tuple[Annotated[int, Field(ge=-14)], Annotated[int, Field(le=15)]] = (-14, 15)
    """The lowest and the highest power of ten between which operands lie, within -14 and 15. It
    applies without `digits` and `bits`."""

    significant_digits: int = Field(17, ge=1, le=17)
    """The most significant digits of an operand that is drawn from the `decades`, up to 17."""

    signs: bool = False
    """Whether operands may be negative."""

    longest_list: int = Field(5, ge=2, le=20)
    """The most numbers in a task on a list, such as sorting or the mean, from 2 to 20."""

    @model_validator(mode="after")
    def _check_decades(self) -> Self:
        if self.decades[0] >= self.decades[1]:
            raise ValueError("decades are the lowest and the highest power of ten, in that order")
        if self.digits and self.bits:
            raise ValueError("give the operands' digits or their bits, not both")
        return self

    @property
    def is_whole(self) -> bool:
        return bool(self.digits or self.bits)


def draw_question(task: str, settings: TaskSettings, split: Split, rng: random.Random) -> Question:
    if task == "expression":
        return from_split(lambda: draw_expression(rng), split)
    draw = _operation if task in _OPERATORS else _list_task
    with localcontext(_WORKING):
        return _from_split(lambda: draw(task, settings, rng), settings, split)


def draw_sparse(
    task: str, ones: Callable[[], int], settings: TaskSettings, split: Split, rng: random.Random
) -> Question:
    """Draw a product or quotient of operands with `settings.bits`, and with so many one-bits.

    Operands that are too short for that have every bit set. `ones` is asked again at each attempt,
    since a split may hold no problem with very few.
    """

    def attempt() -> Question:
        lengths = [rng.choice(settings.bits) for _ in range(2)]
        operands = [1 << (length - 1) for length in lengths]
        free = [(side, place) for side in range(2) for place in range(lengths[side] - 1)]
        for side, place in rng.sample(free, min(ones() - 2, len(free))):
            operands[side] += 1 << place
        a, b = operands
        if task == "division":
            return _posed(task, [Decimal(a * b), Decimal(b)], Decimal(a))
        return _posed(task, [Decimal(a), Decimal(b)], Decimal(a * b))

    return _from_split(attempt, settings, split)


def odd_twin(question: Question, settings: TaskSettings) -> str | None:
    """Return the identity of a product or quotient of `bits`, with its operands halved until odd.

    Such twins differ only in the exponents and signs of their floats, so a model that reads floats
    can learn one by heart and answer the other. Any other question has no twin.
    """
    if not (settings.bits and question.task in SCALING):
        return None
    sizes = [abs(int(text)) for text in question.identity.partition(":")[2].split()]
    if 0 in sizes:
        return None
    # `size & -size` is the greatest power of two that divides it.
    odd = [size // (size & -size) for size in sizes]
    return identity_of(question.task, map(Decimal, odd))


def _from_split(
    attempt: Callable[[], Question | None], settings: TaskSettings, split: Split
) -> Question:
    """Draw from a split. Training leaves out the twins of held-out problems with odd operands."""

    def screened() -> Question | None:
        question = attempt()
        twin = question and odd_twin(question, settings)
        return None if twin and split_of(twin) != "training" else question

    return from_split(screened if split == "training" else attempt, split)


def draw_binary(
    task: str, bits: int, settings: TaskSettings, split: Split, rng: random.Random
) -> Question:
    """Draw a product or quotient of two floats that have this many one-bits between them."""

    def operand(ones: int) -> float:
        places = rng.sample(range(1, 53), ones - 1)
        exponent = rng.uniform(*settings.decades) / 2 * math.log2(10)
        return math.ldexp(1 + sum(2.0**-place for place in places), math.floor(exponent))

    def attempt() -> Question:
        first = rng.randint(max(1, bits - 53), min(53, bits - 1))
        a, b = operand(first), operand(bits - first)
        # The divisor's reciprocal, which the input holds too, is the one with few bits.
        operands = [Decimal(repr(x)) for x in (a, b if task == "multiplication" else 1 / b)]
        return _posed(task, operands, Decimal(repr(a * b)))

    return from_split(attempt, split)


def _operation(task: str, settings: TaskSettings, rng: random.Random) -> Question | None:
    a, b = _operands(2, settings, rng, close=task in ("addition", "subtraction"))
    if task == "power":
        a, b = abs(a), Decimal(rng.randint(2, 9))
    elif task == "division":
        # The quotient is drawn first, or nearly all would be endless fractions.
        a = a * b if settings.is_whole else _ANSWER.multiply(a, b)
    elif task == "subtraction" and not settings.signs:
        a, b = max(a, b), min(a, b)
    if task == "division" and not b:
        return None
    result = _OPERATORS[task][1](a, b)
    if settings.is_whole:
        return _posed(task, [a, b], result)
    low, high = settings.decades
    if any(x and not low <= x.adjusted() < high for x in (a, result)):
        return None
    return _posed(task, [a, b], _ANSWER.plus(result))


def _posed(task: str, operands: list[Decimal], result: Decimal) -> Question:
    prompt = f" {_OPERATORS[task][0]} ".join(map(decimal_text, operands)) + " ="
    return Question(task, identity_of(task, operands), prompt, (result,))


def _list_task(task: str, settings: TaskSettings, rng: random.Random) -> Question | None:
    values = _operands(rng.randint(2, settings.longest_list), settings, rng, close=True)
    if len(set(values)) < len(values):
        return None
    name, shown = task, values
    if task == "min_max":
        name = rng.choice(["min", "max"])
        answer = [min(values) if name == "min" else max(values)]
    elif task == "interval":
        # The answer counts the rising bounds that lie below the first number.
        shown = [values[0], *sorted(values[1:])]
        answer = [Decimal(sum(bound < values[0] for bound in values[1:]))]
    elif task == "sorting":
        answer = sorted(values)
    else:
        measure = statistics.mean if task == "mean" else statistics.pstdev
        with localcontext(_ANSWER):
            answer = [measure(values)]
    prompt = f"{name}({'; '.join(map(decimal_text, shown))}) ="
    return Question(task, identity_of(task, values), prompt, tuple(answer))


def _operands(count: int, settings: TaskSettings, rng: random.Random, close: bool) -> list[Decimal]:
    """Draw operands. `close` favours near decades: far apart, the larger is the whole answer."""
    if settings.is_whole:
        base = 10 if settings.digits else 2
        lengths = [rng.choice(settings.digits or settings.bits) for _ in range(count)]
        values = [Decimal(rng.randrange(base ** (n - 1) if n > 1 else 0, base**n)) for n in lengths]
    else:
        decades = range(*settings.decades)
        first = rng.choice(decades)
        decay = 0.15 if close else 0
        weights = [math.exp(-decay * abs(decade - first)) for decade in decades]
        values = []
        for decade in [first, *rng.choices(decades, weights, k=count - 1)]:
            length = rng.randint(1, settings.significant_digits)
            whole = Decimal(rng.randrange(10 ** (length - 1), 10**length))
            values.append(whole.scaleb(decade + 1 - length))
    # Two operands are both positive 40% of the time, and have each other pattern of signs 20%.
    if settings.signs and rng.random() < 0.8:
        values = [
            value.copy_negate() if value and rng.random() < 0.5 else value for value in values
        ]
    return values
