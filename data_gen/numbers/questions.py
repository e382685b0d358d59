"""A question of any task of the number encodings, and drawing one from a split."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

from data_gen.base.errors import InputError
from data_gen.problems import DRAWS_BEFORE_GIVING_UP, Split, decimal_text, split_of

OPERATIONS = {"+": "addition", "-": "subtraction", "*": "multiplication", "/": "division"}
SIGNS = {task: sign for sign, task in OPERATIONS.items()}


@dataclass(frozen=True)
class Question:
    task: str
    # It is the same for any order of the operands, so that no split leaks through a swap.
    identity: str
    prompt: str
    answer: tuple[Decimal, ...]

    @property
    def completion(self) -> str:
        return " " + "; ".join(map(decimal_text, self.answer))


def from_split(attempt: Callable[[], Question | None], split: Split) -> Question:
    for _ in range(DRAWS_BEFORE_GIVING_UP):
        question = attempt()
        if question is not None and split_of(question.identity) == split:
            return question
    raise InputError(f"these settings leave no problem in the {split} split. Widen the operands.")


def distinct(draw: Callable[[], Question], count: int) -> list[Question]:
    """Draw no problem twice, or an interval over them would be too narrow."""
    found: dict[str, Question] = {}
    for _ in range(20 * count + 1000):
        question = draw()
        found.setdefault(question.identity, question)
        if len(found) == count:
            return list(found.values())
    raise InputError(
        f"{count:,} held-out problems are wanted, and only {len(found):,} different ones were "
        "found. Widen the operands, or ask for fewer."
    )
