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
    # This is the position of the teacher's last whole token.
    teacher: int
    # These bytes begin its next one. Where there are none, both have read the same.
    begun: bytes


@dataclass
class Aligned:
    """A row in the teacher's ids, and the teacher's place after each token that can be compared."""

    ids: list[int] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)


class Aligner:
    """It aligns by the student's ids, so it serves text, chat and the student's samples alike."""

    def __init__(self, teacher: Vocabulary, student: Vocabulary) -> None:
        self.teacher, self.student = teacher, student
        self.specials = special_ids(teacher, student)
        self._teacher_adds_space = teacher.prefix_space != "never"
        self._student_adds_space = student.prefix_space != "never"

    def align(self, rows: Sequence[Sequence[int]]) -> list[Aligned]:
        """Align each row of the student's ids, up to any token that the teacher cannot write."""
        runs = [[list(run) for _, run in groupby(row, self._has_text)] for row in rows]
        texts = [self._text(run) for row in runs for run in row if self._has_text(run[0])]
        pieces = dict(zip(texts, self.teacher.pieces(texts), strict=True))
        return [self._align(row, pieces) for row in runs]

    def _has_text(self, token: int) -> bool:
        spellings = self.student.token_bytes
        return token not in self.specials and token < len(spellings) and bool(spellings[token])

    def _text(self, run: list[int]) -> bytes:
        """Return the run's bytes, with the teacher's prefix space in the place of the student's."""
        text = b"".join(self.student.token_bytes[token] or b"" for token in run)
        if self._student_adds_space:
            text = text.removeprefix(b" ")
        return b" " + text if self._teacher_adds_space else text

    def _align(self, runs: list[list[int]], pieces: dict[bytes, list[int]]) -> Aligned:
        found, read, bos = Aligned(), 0, self.teacher.bos_id
        if bos is not None and self._has_text(runs[0][0]):
            found.ids.append(bos)
        for run in runs:
            if self._has_text(run[0]):
                is_added = self._add_text(found, run, read, pieces)
            else:
                is_added = self._add_specials(found, run, read)
            if not is_added:
                break
            read += len(run)
        return found

    def _add_specials(self, found: Aligned, run: list[int], read: int) -> bool:
        """Add a run that follows `read` of the student's tokens. Return whether all of it fits."""
        bos = self.teacher.bos_id
        for place, token in enumerate(run, read):
            if token not in self.specials:
                return False
            if bos is not None and not found.ids and token == self.student.eos_id:
                # The student's documents begin after EOS, and the teacher's after BOS.
                found.ids.append(bos)
            else:
                found.ids.append(self.specials[token])
            found.places.append(Place(place, len(found.ids) - 1, b""))
        return True

    def _add_text(
        self, found: Aligned, run: list[int], read: int, pieces: dict[bytes, list[int]]
    ) -> bool:
        """Add a run that follows `read` of the student's tokens, if the teacher can write it."""
        text = self._text(run)
        if text and not pieces[text]:
            return False
        lengths = [len(self.student.token_bytes[token] or b"") for token in run]
        shift = len(text) - sum(lengths)
        if shift and found.places:
            # Only one of the two is about to write a space.
            found.places.pop()
        teacher_lengths = (len(self.teacher.token_bytes[token] or b"") for token in pieces[text])
        ends = list(accumulate(teacher_lengths, initial=0))
        for place, end in enumerate((shift + one for one in accumulate(lengths)), read):
            whole = bisect_right(ends, end) - 1
            if len(found.ids) + whole > 0:
                found.places.append(
                    Place(place, len(found.ids) + whole - 1, text[ends[whole] : end])
                )
        found.ids += pieces[text]
        return True
