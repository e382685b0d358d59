"""A baseline: every new token gets the mean of the source's rows."""

from typing import TYPE_CHECKING

from recovery.arms.transplant.method import TransplantMethod

if TYPE_CHECKING:
    import torch

    from recovery.arms.transplant.rows import SourceRows


class Mean(TransplantMethod):
    route, meaning = "mean", "the mean row"

    def rows(self, table: "SourceRows", tokens: list[int]) -> "torch.Tensor":
        return table.mean.expand(len(tokens), -1)


METHOD = Mean
