"""One of the source's tables, with the sums of its rows that methods make new rows from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain
from typing import NamedTuple

import torch
from torch.nn.functional import embedding_bag

# So many rows are handled at once, which bounds the float32 copies of a table.
BLOCK_ROWS = 1024


class Mixture(NamedTuple):
    """Some of the source's tokens, each with its weight in a new row."""

    source_ids: Sequence[int]
    weights: Sequence[float]


@dataclass
class SourceRows:
    """The source's embeddings, its head, or its head's bias as a table one column wide."""

    is_head: bool
    rows: torch.Tensor  # [source rows, width], in the checkpoint's dtype
    # These rows have a token. The others are padding, which no statistic counts.
    token_ids: torch.Tensor  # [source tokens]

    @cached_property
    def mean(self) -> torch.Tensor:
        blocks = self.token_ids.split(BLOCK_ROWS)
        sums = [self.rows.index_select(0, ids).float().sum(0) for ids in blocks]
        return (torch.stack(sums).double().sum(0) / len(self.token_ids)).float()  # [width]

    @cached_property
    def deviation(self) -> torch.Tensor:
        blocks = self.token_ids.split(BLOCK_ROWS)
        sums = [(self.rows[ids].double() - self.mean).square().sum(0) for ids in blocks]
        return (torch.stack(sums).sum(0) / len(self.token_ids)).sqrt().float()  # [width]

    def means(self, bags: Sequence[Sequence[int]]) -> torch.Tensor:
        """Return the mean of each bag of source ids. An empty bag gets the mean of all rows."""
        rows = self._pooled(bags, "mean")
        rows[torch.tensor([not bag for bag in bags])] = self.mean
        return rows

    def sums(self, mixtures: Sequence[Mixture]) -> torch.Tensor:
        """Return the weighted sum of each mixture's rows."""
        weights = [weight for mixture in mixtures for weight in mixture.weights]
        bags = [mixture.source_ids for mixture in mixtures]
        return self._pooled(bags, "sum", torch.tensor(weights, dtype=torch.float32))

    def _pooled(
        self, bags: Sequence[Sequence[int]], mode: str, weights: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Return [bags, width]. Only the rows in use are turned to float32."""
        ids = torch.tensor(list(chain(*bags)), dtype=torch.long)
        used, places = ids.unique(return_inverse=True)
        starts = torch.tensor([0, *accumulate(map(len, bags[:-1]))])
        table = self.rows[used].float()  # [used, width]
        return embedding_bag(places, table, starts, mode=mode, per_sample_weights=weights)
