"""Arithmetic problems, their identity and their split."""

import hashlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from data_gen.base.errors import InputError
from data_gen.base.references import Contents
from data_gen.base.settings import Count, Settings

# These tasks are solved column by column, and so have carries.
COLUMN_TASKS = ("addition", "subtraction")
TASKS = (*COLUMN_TASKS, "comparison", "sorting")

Split = Literal["probe", "shots", "validation", "training"]
# No seed enters the split, so a model trained in one study can be probed in any other.
SPLIT_PERCENT: dict[Split, int] = {"probe": 25, "shots": 10, "validation": 10, "training": 55}
_SPLITS = [split for split, percent in SPLIT_PERCENT.items() for _ in range(percent)]
DRAWS_BEFORE_GIVING_UP = 20_000


class ProblemSettings(Settings):
    """Which arithmetic problems are asked and trained on, and in which words."""

    formats: tuple[str, ...] = Field(("symbolic", "english", "polish"), min_length=1)
    """The language packs that word the problems, each by a shipped pack's name or by the path of a
    YAML file. Every item of the probe is asked in each of them."""

    # With these bounds every sum is exact in Decimal's default 28 digits.
    digits: tuple[Annotated[int, Field(ge=1, le=18)], ...] = Field((2, 3, 4), min_length=1)
    """The lengths of the operands before the decimal mark, drawn evenly. Each is at most 18."""

    decimals: tuple[Annotated[int, Field(ge=0, le=8)], ...] = Field((0, 1, 2), min_length=1)
    """The operands' numbers of decimal places, drawn evenly. Each is at most 8, and never 3,
    because 1,234 reads two ways."""

    largest: Count | None = Field(None, ge=1)
    """The largest size of an operand. None leaves that to `digits`."""

    negative_share: float = Field(0.0, ge=0, le=1)
    """The chance that an operand is negative. At 0 no difference is negative either."""

    list_length: int = Field(4, ge=3, le=20)
    """How many numbers a sorting problem has, from 3 to 20."""

    file: str | None = Field(None, min_length=1)
    """A CSV, TSV, JSON Lines or Parquet file of your own problems, with the columns `question` and
    `answer`. They replace the generated ones in the probe and in post-training, where the keys
    that shape those, `wordings` and `stem_share` then do not apply. None generates the problems."""

    chat: bool = False
    """Whether the probe and post-training ask through the model's chat template, with each question
    as a user's turn and its shots as earlier turns."""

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
    """Return the shortest plain form, so that equal values have one spelling."""
    # Decimal's normalize() would round to 28 digits.
    text = f"{number:f}" if number else "0"
    return text.rstrip("0").removesuffix(".") if "." in text else text


def decimal_places(number: Decimal) -> int:
    return len(decimal_text(number).partition(".")[2])


def identity_of(task: str, operands: Iterable[Decimal]) -> str:
    """Return a name that is the same for any order of the operands, any format and any locale."""
    return f"{task}:{' '.join(map(decimal_text, sorted(operands)))}"


def split_of(identity: str) -> Split:
    return _SPLITS[int.from_bytes(hashlib.sha256(identity.encode()).digest()[:8]) % 100]


@dataclass(frozen=True)
class Problem:
    task: str
    operands: tuple[Decimal, ...]
    answer: tuple[Decimal, ...]

    @cached_property
    def identity(self) -> str:
        return identity_of(self.task, self.operands)

    @property
    def split(self) -> Split:
        return split_of(self.identity)

    @property
    def ambiguous(self) -> bool:
        """Return whether a number has three decimals, which could be read as thousands."""
        return any(decimal_places(number) == 3 for number in self.operands + self.answer)

    @property
    def digits(self) -> int:
        """Return the length of the longest operand before its decimal mark."""
        return max(len(str(abs(int(operand)))) for operand in self.operands)

    @property
    def carries(self) -> int:
        """Count the carries or borrows of the column method on the operands' magnitudes."""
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
            if carry:
                count += 1
            large, small = large // 10, small // 10
        return count


def solve(task: str, operands: tuple[Decimal, ...]) -> Problem:
    return Problem(task, operands, _ANSWERS[task](operands))


_ANSWERS: dict[str, Callable[[tuple[Decimal, ...]], tuple[Decimal, ...]]] = {
    "addition": lambda operands: (operands[0] + operands[1],),
    "subtraction": lambda operands: (operands[0] - operands[1],),
    "comparison": lambda operands: (max(operands),),
    "sorting": lambda operands: tuple(sorted(operands)),
}


def draw_from_split(
    attempt: Callable[[], Problem | None], split: Split, task: str, taken: Collection[str] = ()
) -> Problem:
    """Return the next attempt that belongs to the split and is not taken."""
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
