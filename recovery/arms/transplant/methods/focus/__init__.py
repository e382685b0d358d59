"""FOCUS: a new token's row is a mixture of the shared tokens that occur in like contexts.

It is from Dobler and de Melo (2023), with the fastText settings of their package, deepfocus. Unlike
theirs, tokens are shared by their bytes; a token too rare for a vector gets FVT's row and not a
random one; and fastText is gensim's, on one thread so that it is repeatable, with fewer buckets.
"""

from typing import TYPE_CHECKING

from recovery.arms.transplant.method import Route
from recovery.arms.transplant.methods.fvt import Fvt

if TYPE_CHECKING:
    import torch

    from recovery.arms.transplant.rows import SourceRows

# fastText runs on one thread, so a whole pretraining corpus would take hours.
MOST_TOKENS = 50_000_000


class Focus(Fvt):
    route, meaning = "focus", "a mixture of shared tokens that occur in like contexts"
    reads_text = True
    packages = ("gensim",)

    def prepare(self) -> None:
        from recovery.arms.transplant.methods.focus.mixtures import find_mixtures, read_sentences

        super().prepare()
        sentences = read_sentences(self.documents, self.target, MOST_TOKENS)
        if sum(map(len, sentences)) >= MOST_TOKENS:
            self.warnings.append(f"FOCUS read only the first {MOST_TOKENS:,} tokens of its text.")
        self.mixtures = find_mixtures(
            sentences, self.target, self.new_ids, self.shared_ids, self.seed
        )

    def route_of(self, token: int) -> Route:
        if token in self.mixtures:
            return Route("focus", tuple(self.mixtures[token].source_ids))
        return super().route_of(token)

    def rows(self, table: "SourceRows", tokens: list[int]) -> "torch.Tensor":
        rows = super().rows(table, tokens)  # [tokens, width]
        if places := [place for place, token in enumerate(tokens) if token in self.mixtures]:
            rows[places] = table.sums([self.mixtures[tokens[place]] for place in places])
        return rows


METHOD = Focus
