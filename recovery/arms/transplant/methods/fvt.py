"""Fast Vocabulary Transfer: a new token's row is the mean of the source's pieces for it.

It is from Gee et al. (2022), "Fast Vocabulary Transfer for Language Model Compression". Unlike the
original it works on bytes, keeps a token's leading space, and also rebuilds an untied head.
"""

from typing import TYPE_CHECKING

from recovery.arms.transplant.method import Route, TransplantMethod

if TYPE_CHECKING:
    import torch

    from recovery.arms.transplant.rows import SourceRows


class Fvt(TransplantMethod):
    route, meaning = "pieces", "the mean of the source's pieces"

    def prepare(self) -> None:
        spellings = [self.target.token_bytes[token] or b"" for token in self.new_ids]
        self.pieces = dict(zip(self.new_ids, self.source.pieces(spellings), strict=True))

    def route_of(self, token: int) -> Route:
        # A token that the source cannot wholly write has no pieces.
        pieces = self.pieces[token]
        return Route("pieces", tuple(pieces)) if pieces else Route("mean")

    def rows(self, table: "SourceRows", tokens: list[int]) -> "torch.Tensor":
        return table.means([self.pieces[token] for token in tokens])


METHOD = Fvt
