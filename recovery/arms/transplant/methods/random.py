"""A baseline: new rows are normal, with the mean and deviation of each of the source's columns."""

from typing import TYPE_CHECKING

from recovery.arms.transplant.method import TransplantMethod

if TYPE_CHECKING:
    import torch

    from recovery.arms.transplant.rows import SourceRows


class Random(TransplantMethod):
    route, meaning = "random", "drawn like the source's rows"

    def prepare(self) -> None:
        import torch

        self.generator = torch.Generator().manual_seed(self.seed)

    def rows(self, table: "SourceRows", tokens: list[int]) -> "torch.Tensor":
        noise = table.mean.new_empty(len(tokens), len(table.mean))  # [tokens, width]
        return table.mean + table.deviation * noise.normal_(generator=self.generator)


METHOD = Random
