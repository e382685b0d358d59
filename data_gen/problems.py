"""Arithmetic problems: their identity, their split, and how they are drawn."""

import hashlib
import random
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from data_gen.base.errors import InputError
from data_gen.base.references import Contents
from data_gen.base.settings import Count, Settings, later_key

# Those that have carries.
COLUMN_TASKS = ("addition", "subtraction")
TASKS = (*COLUMN_TASKS, "comparison", "sorting")

Split = Literal["probe", "shots", "validation", "training"]
# No seed enters the split, so a model trained in one study can be probed in any other.
SPLIT_PERCENT: dict[Split, int] = {"probe": 25, "shots": 10, "validation": 10, "training": 55}
DRAWS_BEFORE_GIVING_UP = 20_000


class ProblemSettings(Settings):
    formats: tuple[str, ...] = Field(("symbolic", "english", "polish"), min_length=1)
    # With these bounds every sum is exact in Decimal's default 28 digits.
    digits: tuple[Annotated[int, Field(ge=1, le=18)], ...] = Field((2, 3, 4), min_length=1)
    decimals: tuple[Annotated[int, Field(ge=0, le=8)], ...] = Field((0, 1, 2), min_length=1)
    largest: Count | None = Field(None, ge=1)
    negative_share: float = Field(0.0, ge=0, le=1)
    list_length: int = Field(4, ge=3, le=20)
    # The user's own problems, which replace the generated ones in the probe and in post-training.
    file: str | None = Field(None, min_length=1)
    # Whether they are asked through the model's chat template, in the probe and in post-training.
    chat: bool = later_key(False)

    def described(self, plain: dict[str, Any], contents: Contents) -> dict[str, Any]:
        if path := plain.pop("file"):
            plain["file"] = contents.of_problems(path)
        return plain | {"formats": list(map(contents.of_pack, self.formats))}

    @field_validator("digits", "decimals", "formats", mode="before")
    @classmethod
    def _one_is_a_list(cls, value: object) -> object:
        return [value] if isinstance(value, int | str) else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if 3 in self.decimals:
            raise ValueError("decimals cannot be 3, because 1,234 reads two ways")
        if self.largest is not None and self.largest < 10 ** (max(self.digits) - 1):
            raise ValueError(
                f"largest is {self.largest}, below any {max(self.digits)}-digit number"
            )
        return self


def decimal_text(number: Decimal) -> str:
    """The shortest plain form, so that equal values have one spelling."""
    # Not by normalize(), which rounds to 28 digits.
    text = f"{number:f}" if number else "0"
    return text.rstrip("0").removesuffix(".") if "." in text else text


def decimal_places(number: Decimal) -> int:
    return len(decimal_text(number).partition(".")[2])


def identity_of(task: str, operands: Iterable[Decimal]) -> str:
    """The same for any order of the operands, any format and any locale."""
    return f"{task}:{' '.join(map(decimal_text, sorted(operands)))}"


def split_of(identity: str) -> Split:
    percentile = int.from_bytes(hashlib.sha256(identity.encode()).digest()[:8]) % 100
    for split, percent in SPLIT_PERCENT.items():
        percentile -= percent
        if percentile < 0:
            return split
    raise AssertionError("the splits cover less than 100%")


@dataclass(frozen=True)
class Problem:
    task: str
    operands: tuple[Decimal, ...]
    answer: tuple[Decimal, ...]

    @property
    def identity(self) -> str:
        return identity_of(self.task, self.operands)

    @property
    def split(self) -> Split:
        return split_of(self.identity)

    @property
    def ambiguous(self) -> bool:
        return any(decimal_places(number) == 3 for number in self.operands + self.answer)

    @property
    def digits(self) -> int:
        """The length of the longest operand before its decimal mark."""
        return max(len(str(abs(int(operand)))) for operand in self.operands)

    @property
    def carries(self) -> int:
        """Carries or borrows in the column method on the operands' magnitudes."""
        if self.task not in COLUMN_TASKS:
            return 0
        places = max(map(decimal_places, self.operands))
        first, second = (int(operand.scaleb(places)) for operand in self.operands)
        if self.task == "subtraction":
            second = -second
        direction = 1 if first * second >= 0 else -1
        small, large = sorted((abs(first), abs(second)))
        count = carry = 0
        while large:
            carry = (large % 10 + direction * (small % 10) + carry) // 10
            count += carry != 0
            large, small = large // 10, small // 10
        return count


def solve(task: str, operands: tuple[Decimal, ...]) -> Problem:
    answers: dict[str, Callable[[], list[Decimal]]] = {
        "addition": lambda: [operands[0] + operands[1]],
        "subtraction": lambda: [operands[0] - operands[1]],
        "comparison": lambda: [max(operands)],
        "sorting": lambda: sorted(operands),
    }
    return Problem(task, operands, tuple(answers[task]()))


def draw_arithmetic(task: str, settings: ProblemSettings, rng: random.Random) -> Problem | None:
    """One attempt; None when the operands make no fair problem."""
    digits, places = rng.choice(settings.digits), rng.choice(settings.decimals)
    if task in COLUMN_TASKS:
        lengths = [digits, rng.choice([other for other in settings.digits if other <= digits])]
    else:
        # Equal lengths, or counting the digits would answer the question.
        lengths = [digits] * (settings.list_length if task == "sorting" else 2)
    operands = [_draw_operand(length, places, settings, rng) for length in lengths]
    rng.shuffle(operands)
    if task == "subtraction" and not settings.negative_share:
        operands.sort(reverse=True)
    if task in ("comparison", "sorting") and len(set(operands)) < len(operands):
        return None
    # A trailing zero would leave the smaller number unfit as a distractor of the answer's length.
    if task == "comparison" and len(set(map(decimal_places, operands))) > 1:
        return None
    if task == "sorting" and operands == sorted(operands):
        return None
    return solve(task, tuple(operands))


def _draw_operand(
    digits: int, places: int, settings: ProblemSettings, rng: random.Random
) -> Decimal:
    scale = 10**places
    low, high = 10 ** (digits - 1) * scale if digits > 1 else 0, 10**digits * scale - 1
    if settings.largest is not None:
        high = min(high, settings.largest * scale)
    sign = -1 if rng.random() < settings.negative_share else 1
    return Decimal(sign * rng.randint(low, high)).scaleb(-places)


def draw_from_split(
    attempt: Callable[[], Problem | None], split: Split, task: str, taken: Collection[str] = ()
) -> Problem:
    """The next attempt that belongs to the split and is not taken."""
    for _ in range(DRAWS_BEFORE_GIVING_UP):
        problem = attempt()
        if (
            problem is not None
            and problem.split == split
            and problem.identity not in taken
            and not problem.ambiguous
        ):
            return problem
    raise InputError(
        f"problems: the operand range is too small. Its {split} split "
        f"({SPLIT_PERCENT[split]}% of all problems) ran out after {len(taken)} {task} problems. "
        "Raise problems.digits or problems.largest, or ask for fewer items or shots."
    )
