"""Rows from files or from the hub, read through failures and from any position."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from data_gen.base.decoding import has_surrogate
from data_gen.base.errors import InputError
from data_gen.base.retries import Backoff
from data_gen.corpus.data_sets import DataSetPart, data_set_parts
from data_gen.corpus.files import FilePart, find_files
from data_gen.corpus.settings import Origin
from data_gen.hub.repository import DATA_SET_WAY_ROUND

Part = FilePart | DataSetPart
# It holds the index of a part, and the number of the last line or row that was read from it.
Position = tuple[int, int]


@dataclass(slots=True)
class Row:
    values: dict[str, Any]
    part: Part
    position: Position

    @property
    def place(self) -> str:
        return self.part.place(self.position[1])

    def field(self, dotted: str, remedy: str) -> Any:
        """Return the value of a dotted field. `remedy` ends the refusal if there is none."""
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
        """Return a dotted field as text in NFC. Null is empty."""
        value = self.field(dotted, remedy)
        if value is None:
            return ""
        if not isinstance(value, str):
            raise InputError(
                f"{self.place}: `{dotted}` holds {type(value).__name__}, not text. {remedy}"
            )
        if has_surrogate(value):
            raise InputError(
                f"{self.place}: `{dotted}` holds half of a surrogate pair, which is no character. "
                "Repair or remove the row."
            )
        # Some tokenizers compose accents and some do not; composed first, all read the same text.
        return unicodedata.normalize("NFC", value)


def open_parts(
    origin: Origin, splits: Sequence[str], fields: Sequence[str], *, patient: bool = True
) -> list[Part]:
    """Return the files of `path`, or else the shards of these splits of `dataset`."""
    if origin.path:
        return [FilePart(file, fields) for file in find_files(origin.path)]
    if not origin.dataset:
        raise InputError("There is no text to read yet. Set `path` or `dataset`.")
    return [
        part for split in splits for part in data_set_parts(origin, split, fields, patient=patient)
    ]


def read_rows(
    parts: Sequence[Part], start: Position = (0, 0), *, patient: bool = True
) -> Iterator[Row]:
    """Yield every row after `start`, once each. A retry goes on from the last row given."""
    first, number = start
    for index in range(first, len(parts)):
        part = parts[index]
        backoff = Backoff(str(part), DATA_SET_WAY_ROUND, patient=patient)
        while True:
            try:
                for number, values in part.rows(number):  # noqa: B020
                    backoff.note_progress()
                    yield Row(values, part, (index, number))
                break
            except Exception as error:
                backoff.wait(error)
        number = 0
