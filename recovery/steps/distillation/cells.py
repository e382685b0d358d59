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

import torch

from recovery.tokens.alignment import Aligner
from recovery.tokens.counterparts import ids_by_bytes
from recovery.tokens.vocabulary import Vocabulary


class Cells:
    def __init__(self, aligner: Aligner) -> None:
        self.teacher, self.student = aligner.teacher, aligner.student
        self._theirs, self._own = ids_by_bytes(self.teacher), ids_by_bytes(self.student)
        self._sorted = sorted(self._theirs)
        # A cell has the id of the token that begins all of its tokens.
        self.of_token = self._roots()
        # The student's BOS may have the row of the teacher's EOS too, but is never written.
        ends = sorted(aligner.specials, key=lambda i: (i != self.student.bos_id, i))
        self._of_special = {aligner.specials[i]: i for i in ends}
        self._of_bytes: dict[bytes, int] = {}
        self._going_on: dict[bytes, tuple[torch.Tensor, torch.Tensor]] = {}

    def _roots(self) -> list[int]:
        firsts = _first_tokens(self.teacher, self._theirs, self._own)
        spelt = {one: self.teacher.token_bytes[i] or b"" for one, i in firsts.items()}
        back = _first_tokens(self.student, self._own, spelt.values())
        shorter = {self._own[one]: back[start] for one, start in spelt.items() if start in back}

        def root(token: int) -> int:
            while (start := shorter.get(token, token)) != token:
                token = start
            return token

        return list(map(root, range(self.student.size)))

    def learn(self, beginnings: Iterable[bytes]) -> None:
        """Call it for those that `targets` and `cell` will get. Many at once are cheaper."""
        longer = {one: self._longer(one) for one in set(beginnings) - self._going_on.keys()}
        rests = {token[len(begun) :] for begun, tokens in longer.items() for token in tokens}
        firsts = _first_tokens(self.student, self._own, rests - self._of_bytes.keys())
        self._of_bytes |= {rest: self.of_token[i] for rest, i in firsts.items()}
        for begun, tokens in longer.items():
            ids = [*map(self._theirs.__getitem__, tokens), *([] if begun else self._of_special)]
            known = {i: cell for i in ids if (cell := self.cell(i, begun)) is not None}
            self._going_on[begun] = (
                torch.tensor(list(known), dtype=torch.long),
                torch.tensor(list(known.values()), dtype=torch.long),
            )

    def _longer(self, begun: bytes) -> list[bytes]:
        later = range(bisect_right(self._sorted, begun), len(self._sorted))
        return list(takewhile(lambda one: one.startswith(begun), (self._sorted[i] for i in later)))

    def cell(self, token: int, begun: bytes) -> int | None:
        """For what is left of a teacher's token."""
        if token in self._of_special:
            return self._of_special[token]
        return self._of_bytes.get((self.teacher.token_bytes[token] or b"")[len(begun) :])

    def targets(self, logits: torch.Tensor, begun: Sequence[bytes], width: int) -> torch.Tensor:
        """For each row of the teacher's logits, the cells' probabilities."""
        alike = defaultdict(list)
        for row, start in enumerate(begun):
            alike[start].append(row)
        found = logits.new_zeros((len(logits), width), dtype=torch.float32)
        for start, rows in alike.items():
            at = torch.tensor(rows, device=logits.device)
            ids, cells = (one.to(logits.device) for one in self._going_on[start])
            shares = logits[at[:, None], ids].float().softmax(-1)
            found[at] = found.new_zeros(len(rows), width).index_add_(1, cells, shares)
        return found


def _first_tokens(
    vocabulary: Vocabulary, whole: dict[bytes, int], spellings: Iterable[bytes]
) -> dict[bytes, int]:
    """The token that each spelling begins with, where the vocabulary can write it."""
    spellings = set(spellings)
    others = sorted(spellings - whole.keys())
    pieces = zip(others, vocabulary.pieces(others) if others else (), strict=True)
    found = {one: whole[one] for one in spellings if one in whole}
    return found | {one: ids[0] for one, ids in pieces if ids}
