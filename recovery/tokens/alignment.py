"""A student's tokens beside those that its teacher gives the same bytes."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby
from typing import NamedTuple

from recovery.tokens.counterparts import special_ids
from recovery.tokens.vocabulary import Vocabulary


class Place(NamedTuple):
    """Where the teacher stands once the student has read its token number `student`."""

    student: int
    # The teacher's last whole token.
    teacher: int
    # The beginning of its next one. Where this is empty, both have read the same.
    begun: bytes


@dataclass
class Aligned:
    # The teacher's.
    ids: list[int] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)


class Aligner:
    """It starts from the student's ids, so it serves text, chat and the student's samples alike."""

    def __init__(self, teacher: Vocabulary, student: Vocabulary) -> None:
        self.teacher, self.student = teacher, student
        self.specials = special_ids(teacher, student)
        self._spaces = [one.prefix_space != "never" for one in (teacher, student)]

    def align(self, rows: Sequence[Sequence[int]]) -> list[Aligned]:
        """A row is followed up to the first token that the teacher cannot write."""
        runs = [[list(run) for _, run in groupby(row, self._has_text)] for row in rows]
        texts = [self._text(run) for row in runs for run in row if self._has_text(run[0])]
        pieces = dict(zip(texts, self.teacher.pieces(texts), strict=True))
        return [self._align(row, pieces) for row in runs]

    def _has_text(self, token: int) -> bool:
        spellings = self.student.token_bytes
        return token not in self.specials and token < len(spellings) and bool(spellings[token])

    def _text(self, run: list[int]) -> bytes:
        """With the space that the teacher would put before it, and without the student's."""
        text = b"".join(self.student.token_bytes[token] or b"" for token in run)
        teacher_adds, student_adds = self._spaces
        return b" " * teacher_adds + (text.removeprefix(b" ") if student_adds else text)

    def _align(self, runs: list[list[int]], pieces: dict[bytes, list[int]]) -> Aligned:
        found, read, bos = Aligned(), 0, self.teacher.bos_id
        if bos is not None and self._has_text(runs[0][0]):
            found.ids.append(bos)
        for run in runs:
            if not self._has_text(run[0]):
                for place, token in enumerate(run, read):
                    if token not in self.specials:
                        return found
                    opens = bos is not None and not found.ids and token == self.student.eos_id
                    found.ids.append(bos if opens and bos is not None else self.specials[token])
                    found.places.append(Place(place, len(found.ids) - 1, b""))
            elif not self._add_text(found, run, read, pieces):
                return found
            read += len(run)
        return found

    def _add_text(
        self, found: Aligned, run: list[int], read: int, pieces: dict[bytes, list[int]]
    ) -> bool:
        text = self._text(run)
        if text and not pieces[text]:
            return False
        lengths = [len(self.student.token_bytes[token] or b"") for token in run]
        shift = len(text) - sum(lengths)
        if shift and found.places:
            # Only one of the two is about to write a space.
            found.places.pop()
        theirs = (len(self.teacher.token_bytes[token] or b"") for token in pieces[text])
        ends = list(accumulate(theirs, initial=0))
        for place, end in enumerate((shift + one for one in accumulate(lengths)), read):
            whole = bisect_right(ends, end) - 1
            if len(found.ids) + whole > 0:
                found.places.append(
                    Place(place, len(found.ids) + whole - 1, text[ends[whole] : end])
                )
        found.ids += pieces[text]
        return True
