"""Orthogonal matching pursuit: a new token's row is read off a donor that has the new tokenizer.

It is from Goddard and Fernandes Neto (2025), arXiv 2506.06607. The donor's row for a token is
written as a sparse sum of its rows for shared tokens, and the same sum is taken of the source's
rows. Unlike the original, tokens are shared by their bytes, special tokens and byte twins are never
anchors, and the pursuit stops early once nothing is left to fit.
"""

from typing import TYPE_CHECKING

from data_gen.base.errors import InputError
from recovery.arms.transplant.method import TransplantMethod, setting

if TYPE_CHECKING:
    import torch

    from recovery.arms.transplant.rows import Mixture, SourceRows


class Omp(TransplantMethod):
    route, meaning = "omp", "a sum of shared tokens, fitted on the donor"
    needs_donor = True

    anchors: int = setting(64, "The most shared tokens that make up a new row.", ge=1, le=1024)

    def prepare(self) -> None:
        if not self.shared_ids:
            raise InputError("The two tokenizers share no token, so omp cannot work. Use fvt.")
        # An untied donor's embeddings and head are each fitted once, when first needed.
        self.mixtures_by_table: dict[str, dict[int, Mixture]] = {}

    def rows(self, table: "SourceRows", tokens: list[int]) -> "torch.Tensor":
        from recovery.arms.transplant.methods.omp.pursuit import find_mixtures

        assert self.donor
        name = self.donor.table_name(head=table.is_head)
        if name not in self.mixtures_by_table:
            self.mixtures_by_table[name] = find_mixtures(
                self.donor.finite_rows(name, self.target.size),
                self.new_ids,
                self.shared_ids,
                self.anchors,
            )
        return table.sums([self.mixtures_by_table[name][token] for token in tokens])


METHOD = Omp
