"""From an answer as a person wrote it to what the grader expects and the model should write."""

import random
import re
from dataclasses import dataclass
from decimal import Decimal

from data_gen.base.errors import InputError
from data_gen.distractors import DISTRACTORS, draw_distractors
from data_gen.own.formulas import check_formula, is_formula
from data_gen.problems import Problem, decimal_text

_NUMBER = re.compile(
    r"""(?P<sign>[-+−–]?)(?=[.,]?[0-9])
    (?: (?P<grouped>[1-9][0-9]{0,2}(?P<separator>[.,'’\s])[0-9]{3}(?:(?P=separator)[0-9]{3})*)
      | (?P<whole>[0-9]*) )
    (?: (?P<mark>[.,])(?P<fraction>[0-9]+) )?""",
    re.VERBOSE,
)
_READS_TWO_WAYS = re.compile(r"[-+−–]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_PAIR = re.compile(r"[-+−–]?(0|[1-9][0-9]*),[1-9][0-9]*")
# Decimal keeps 28 digits, and a float 15.
_MOST_DIGITS, _FLOAT_DIGITS = 28, 15
MAX_ANSWER_CHARACTERS = 4_000


@dataclass(frozen=True)
class Answer:
    # These are decimal strings, or one formula between dollar signs.
    values: tuple[str, ...]
    decimal_mark: str = "."

    @property
    def is_formula(self) -> bool:
        return is_formula(self.values[0])

    @property
    def completion(self) -> str:
        return " " + "; ".join(self.values).replace(".", self.decimal_mark)

    def distractors(self, rng: random.Random) -> list["Answer"]:
        """Return answers with one digit changed. Another order might be right too."""
        place = rng.randrange(len(self.values))
        misses = draw_distractors(Problem("own", (), (Decimal(self.values[place]),)), rng)
        assert len(misses) == DISTRACTORS
        before, after = self.values[:place], self.values[place + 1 :]
        return [Answer((*before, decimal_text(n), *after), self.decimal_mark) for (n,) in misses]


def read_answer(text: str) -> Answer:
    """Read a number, a list with semicolons, or a formula between dollar signs."""
    if len(text) > MAX_ANSWER_CHARACTERS:
        raise InputError(f"the answer is longer than {MAX_ANSWER_CHARACTERS:,} characters.")
    if is_formula(text):
        inner = text[1:-1].strip()
        # In a formula, -4,7 may as well be a list.
        may_be_list = _PAIR.fullmatch(inner) and not _READS_TWO_WAYS.fullmatch(inner)
        if may_be_list or not _NUMBER.fullmatch(inner):
            check_formula(text)
            return Answer((text,))
        text = inner
    numbers = [_read_number(part.strip(), text) for part in text.split(";")]
    values, marks = zip(*numbers, strict=True)
    return Answer(values, "," if "," in marks else ".")


def _read_number(text: str, answer: str) -> tuple[str, str | None]:
    """Return one number of an answer as a decimal string, and the decimal mark that it had."""
    if _READS_TWO_WAYS.fullmatch(text):
        raise InputError(
            f"the answer {text!r} reads two ways. Write {re.sub('[.,]', '', text)} for the whole "
            f'number, or "{text}0" as text for the fraction.'
        )
    match = _NUMBER.fullmatch(text)
    if match is None or (match["mark"] and match["mark"] == match["separator"]):
        raise InputError(
            f"the answer {answer[:60]!r} is not a plain number. Write one without a unit or an "
            "exponent (-12.5), a list (3; 5; 8), or a formula between dollar signs ($2x + 1$)."
        )
    whole = re.sub("[^0-9]", "", match["grouped"] or match["whole"])
    fraction = (match["fraction"] or "").rstrip("0")
    significant = len((whole + fraction).lstrip("0"))
    if max(significant, len(fraction)) > _MOST_DIGITS or (fraction and significant > _FLOAT_DIGITS):
        raise InputError(
            f"the answer {text[:60]!r} has too many digits, as floating-point noise does. "
            "Grading is exact, so round it and let the question say how."
        )
    sign = "" if match["sign"] in ("", "+") else "-"
    return decimal_text(Decimal(f"{sign}{whole or 0}.{fraction or 0}")), match["mark"]
