"""Rows from files or from the hub, read through failures and from any position."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from data_gen.base.errors import InputError
from data_gen.corpus.files import FilePart, find_files
from data_gen.corpus.hub import HubPart, hub_parts
from data_gen.corpus.retries import Backoff
from data_gen.corpus.settings import Origin

Part = FilePart | HubPart
# The index of a part, and the number of the last line or row already read from it.
Position = tuple[int, int]

_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(slots=True)
class Row:
    values: dict[str, Any]
    part: Part
    position: Position

    @property
    def place(self) -> str:
        return self.part.place(self.position[1])

    def field(self, dotted: str, remedy: str) -> Any:
        if dotted in self.values:
            return self.values[dotted]
        value: Any = self.values
        for key in dotted.split("."):
            if value is None:
                break
            if not isinstance(value, dict) or key not in value:
                present = ", ".join(list(value if isinstance(value, dict) else self.values)[:20])
                raise InputError(
                    f"{self.place} has no field `{dotted}` (found: {present or 'none'}). {remedy}"
                )
            value = value[key]
        return value

    def text(self, dotted: str, remedy: str) -> str:
        value = self.field(dotted, remedy)
        if value is None:
            return ""
        if not isinstance(value, str):
            raise InputError(
                f"{self.place}: `{dotted}` holds {type(value).__name__}, not text. {remedy}"
            )
        if not value.isascii() and _SURROGATE.search(value):
            raise InputError(
                f"{self.place}: `{dotted}` holds half of a surrogate pair, which is no character. "
                "Repair or remove the row."
            )
        # Some tokenizers compose accents and some do not; composed first, all read the same text.
        return unicodedata.normalize("NFC", value)


def open_parts(
    origin: Origin, splits: Sequence[str], fields: Sequence[str], *, patient: bool = True
) -> list[Part]:
    if origin.path:
        return [FilePart(file, fields) for file in find_files(origin.path)]
    if not origin.dataset:
        raise InputError("There is no text to read yet. Set `path` or `dataset`.")
    return [part for split in splits for part in hub_parts(origin, split, fields, patient=patient)]


def read_rows(
    parts: Sequence[Part], start: Position = (0, 0), *, patient: bool = True
) -> Iterator[Row]:
    """Every row after `start`, once each: a retry goes on from the last row given."""
    first, number = start
    for index in range(first, len(parts)):
        part = parts[index]
        backoff = Backoff(str(part), patient=patient)
        while True:
            try:
                for number, values in part.rows(number):  # noqa: B020
                    backoff.failures = 0
                    yield Row(values, part, (index, number))
                break
            except Exception as error:
                backoff.wait(error)
        number = 0
