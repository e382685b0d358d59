"""One row of the user's problem file, and the identity that decides its split."""

import hashlib
import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property

from data_gen.base.hashing import hash_value
from data_gen.own.answers import Answer
from data_gen.problems import Split, split_of

_NUMBER = re.compile(
    r"""\d{1,3}(?:[., ]\d{3}(?!\d))+(?:[.,]\d+)?
    | (?P<list>\d+(?:,\d+){2,})
    | \d+(?:[.,]\d+)?""",
    re.VERBOSE,
)
# Another wording spells these out: m2 as "square metres", and 5² or 5^2 as "5 squared".
_POWER = re.compile(
    r"""[⁰¹²³⁴-⁹]+
    | (?:\^|\*\*)[ ]*(?:\d+|\{\d+\})
    | (?<![^\W\d_])([kcdm]?m|ft|in|yd|s)[23](?!\d)""",
    re.VERBOSE,
)
_TOKEN = re.compile(r"\d+|[^\W\d]+|\S")


@dataclass(frozen=True)
class OwnProblem:
    question: str
    answer: Answer
    task: str
    format: str
    # It reads like "row 12".
    place: str
    # These come from the file's `identity` and `language` columns, if it has them.
    group: str | None = None
    language: str | None = None

    @property
    def prompt(self) -> str:
        has_cue = self.question.endswith((":", "="))
        return self.question if has_cue else f"Q: {self.question}\nA:"

    @cached_property
    def wording(self) -> tuple[str, ...]:
        """Return the question's tokens, whatever its case, spacing and closing punctuation."""
        return tuple(_TOKEN.findall(self.question.casefold().rstrip("?.:= ")))

    @cached_property
    def numbers(self) -> list[str]:
        """Return the digits of the question's numbers, without the marks of any locale."""
        written: list[str] = []
        for match in _NUMBER.finditer(self._without_powers):
            written += match[0].split(",") if match["list"] else [match[0]]
        return [re.sub(r"\D", "", number).strip("0") for number in written]

    @property
    def _without_powers(self) -> str:
        return unicodedata.normalize("NFKC", _POWER.sub(r"\1 ", self.question))

    @cached_property
    def identity(self) -> str:
        """Return a hash of the numbers and the answer, which survive rewording and translation.

        Two problems that share them by chance become one item, so only one of them is asked.
        """
        if self.group is not None:
            return f"own:{hash_value(self.group)[:20]}"
        tokens = _TOKEN.findall(self._without_powers.casefold())
        words = [token for token in tokens if token.isalnum()]
        parts = (sorted(self.numbers or words), ["".join(v.split()) for v in self.answer.values])
        return f"own:{hashlib.sha256(ascii(parts).encode()).hexdigest()[:20]}"

    @property
    def split(self) -> Split:
        return split_of(self.identity)
