"""A teacher's next-token probabilities, as targets over a student's tokens.

Two tokenizers do not predict the same events, so the student's tokens are put into cells, each of
which begins as one token that both have. A teacher's token counts for the cell that begins it.
Within a teacher's token, only those that go on from the bytes so far count. This is a byte-prefix
KL (arXiv 2607.22334), but with cells, since here many tokens cross the teacher's boundaries.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple

import torch

from recovery.tokens.alignment import Aligner
from recovery.tokens.counterparts import ids_by_bytes
from recovery.tokens.vocabulary import Vocabulary


class _Continuations(NamedTuple):
    """These are the teacher's tokens that go on from some bytes, each with its cell."""

    tokens: torch.Tensor  # [continuations]
    cells: torch.Tensor  # [continuations]


class Cells:
    """A cell has the id of the student's token that begins all of the cell's tokens.

    `begun` always stands for the bytes of the teacher's next token that the student has read.
    """

    def __init__(self, aligner: Aligner) -> None:
        self.teacher, self.student = aligner.teacher, aligner.student
        self._teacher_ids = ids_by_bytes(self.teacher)
        self._student_ids = ids_by_bytes(self.student)
        self._teacher_spellings = sorted(self._teacher_ids)
        self.of_token = self._student_cells()  # [student's vocabulary]
        # The student's BOS may stand for the teacher's EOS too, but is never written. So it comes
        # first, and any other token that stands for the same one takes its place.
        specials = sorted(aligner.specials, key=lambda token: (token != self.student.bos_id, token))
        self._of_special = {aligner.specials[token]: token for token in specials}
        # `learn` fills these two.
        self._of_bytes: dict[bytes, int] = {}
        self._continuations: dict[bytes, _Continuations] = {}

    def _student_cells(self) -> list[int]:
        """Shorten each token to what both tokenizers would begin it with, until nothing changes."""
        firsts = _first_tokens(self.teacher, self._teacher_ids, self._student_ids)
        teacher_starts = {
            spelling: self.teacher.token_bytes[token] or b"" for spelling, token in firsts.items()
        }
        student_starts = _first_tokens(self.student, self._student_ids, teacher_starts.values())
        shorter = {
            self._student_ids[spelling]: student_starts[start]
            for spelling, start in teacher_starts.items()
            if start in student_starts
        }

        def shortest(token: int) -> int:
            while (start := shorter.get(token, token)) != token:
                token = start
            return token

        return [shortest(token) for token in range(self.student.size)]

    def learn(self, beginnings: Iterable[bytes]) -> None:
        """Prepare for each `begun` that `targets` and `cell` will get. Many at once are cheaper."""
        new = set(beginnings) - self._continuations.keys()
        longer = {begun: self._longer(begun) for begun in new}
        rests = {one[len(begun) :] for begun, spellings in longer.items() for one in spellings}
        firsts = _first_tokens(self.student, self._student_ids, rests - self._of_bytes.keys())
        self._of_bytes |= {rest: self.of_token[token] for rest, token in firsts.items()}
        for begun, spellings in longer.items():
            tokens = [self._teacher_ids[spelling] for spelling in spellings]
            if not begun:
                # A special token has no bytes, so it can only come between tokens.
                tokens.extend(self._of_special)
            cells = {one: cell for one in tokens if (cell := self.cell(one, begun)) is not None}
            self._continuations[begun] = _Continuations(
                torch.tensor(list(cells), dtype=torch.long),
                torch.tensor(list(cells.values()), dtype=torch.long),
            )

    def _longer(self, begun: bytes) -> list[bytes]:
        """List the teacher's tokens that go on from these bytes. In order, they follow them."""
        spellings = self._teacher_spellings
        later = (spellings[at] for at in range(bisect_right(spellings, begun), len(spellings)))
        return list(takewhile(lambda spelling: spelling.startswith(begun), later))

    def cell(self, token: int, begun: bytes) -> int | None:
        """Return the cell of the rest of a teacher's token, or None if the student has none."""
        if token in self._of_special:
            return self._of_special[token]
        return self._of_bytes.get((self.teacher.token_bytes[token] or b"")[len(begun) :])

    def targets(
        self,
        logits: torch.Tensor,  # [places, teacher's vocabulary]
        begun: Sequence[bytes],  # [places]
        width: int,
    ) -> torch.Tensor:  # [places, width]
        """Return the teacher's probability of each cell, for a student with `width` logits."""
        places_after = defaultdict(list)
        for place, start in enumerate(begun):
            places_after[start].append(place)
        targets = logits.new_zeros((len(logits), width), dtype=torch.float32)
        for start, places in places_after.items():
            at = torch.tensor(places, device=logits.device)
            tokens, cells = (one.to(logits.device) for one in self._continuations[start])
            shares = logits[at[:, None], tokens].float().softmax(-1)  # [places, continuations]
            targets[at] = targets.new_zeros(len(places), width).index_add_(1, cells, shares)
        return targets


def _first_tokens(
    vocabulary: Vocabulary, whole: dict[bytes, int], spellings: Iterable[bytes]
) -> dict[bytes, int]:
    """Return the token that each spelling begins with, where the vocabulary can write it.

    `whole` has the vocabulary's tokens by their bytes.
    """
    spellings = set(spellings)
    firsts = {spelling: whole[spelling] for spelling in spellings if spelling in whole}
    if others := sorted(spellings - whole.keys()):
        for spelling, ids in zip(others, vocabulary.pieces(others), strict=True):
            if ids:
                firsts[spelling] = ids[0]
    return firsts
