"""Rows for the tokens that the source lacks.

FVT is from Gee et al. (2022), "Fast Vocabulary Transfer for Language Model Compression". Unlike the
original it works on bytes, keeps a token's leading space, and also rebuilds an untied head.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain

import torch
from torch.nn.functional import embedding_bag

from recovery.arms.transplant.routes import Route
from recovery.arms.transplant.settings import TransplantSettings
from recovery.tokens.vocabulary import Vocabulary

# Rows handled at once, which bounds the float32 copies of a table.
BLOCK_ROWS = 1024


@dataclass
class SourceRows:
    """An embedding table, head or head bias of the source."""

    name: str
    is_head: bool
    rows: torch.Tensor  # [source rows, width], in the checkpoint's dtype
    token_ids: torch.Tensor  # The rows that have a token; the others are padding.

    @cached_property
    def mean(self) -> torch.Tensor:
        blocks = self.token_ids.split(BLOCK_ROWS)
        sums = [self.rows.index_select(0, ids).float().sum(0) for ids in blocks]
        return (torch.stack(sums).double().sum(0) / len(self.token_ids)).float()

    @cached_property
    def deviation(self) -> torch.Tensor:
        blocks = self.token_ids.split(BLOCK_ROWS)
        sums = [(self.rows[ids].double() - self.mean).square().sum(0) for ids in blocks]
        return (torch.stack(sums).sum(0) / len(self.token_ids)).sqrt().float()


class Filler(ABC):
    """Made once for a pair of vocabularies, then asked for the rows of each table in blocks."""

    def __init__(
        self, source: Vocabulary, target: Vocabulary, settings: TransplantSettings
    ) -> None:
        self.source, self.target, self.settings = source, target, settings
        self.warnings: list[str] = []

    @abstractmethod
    def routes(self, target_ids: list[int]) -> list[Route]:
        """The route of each token that the source lacks."""

    @abstractmethod
    def rows(self, table: SourceRows, routes: dict[int, Route]) -> torch.Tensor:
        """Float32 rows for these target ids, in their order."""


class Fvt(Filler):
    def routes(self, target_ids: list[int]) -> list[Route]:
        found = self.source.pieces([self.target.token_bytes[i] or b"" for i in target_ids])
        return [Route("pieces", tuple(ids)) if ids else Route("mean") for ids in found]

    def rows(self, table: SourceRows, routes: dict[int, Route]) -> torch.Tensor:
        bags = [route.source_ids for route in routes.values()]
        rows = embedding_bag(*_bags(table, bags), mode="mean")
        rows[torch.tensor([not bag for bag in bags])] = table.mean
        return rows


class Mean(Filler):
    def routes(self, target_ids: list[int]) -> list[Route]:
        return [Route("mean")] * len(target_ids)

    def rows(self, table: SourceRows, routes: dict[int, Route]) -> torch.Tensor:
        return table.mean.expand(len(routes), -1)


class Random(Filler):
    """Normal, with the mean and deviation of each of the source's dimensions."""

    @cached_property
    def _generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(self.settings.seed)

    def routes(self, target_ids: list[int]) -> list[Route]:
        return [Route("random")] * len(target_ids)

    def rows(self, table: SourceRows, routes: dict[int, Route]) -> torch.Tensor:
        noise = torch.randn(len(routes), len(table.mean), generator=self._generator)
        return table.mean + table.deviation * noise


# The methods that need nothing but the two vocabularies.
METHODS: dict[str, type[Filler]] = {"fvt": Fvt, "mean": Mean, "random": Random}


def weighted_sums(
    table: SourceRows, bags: Sequence[Sequence[int]], weights: torch.Tensor
) -> torch.Tensor:
    """One row for each bag of source ids. `weights` runs through all the bags."""
    return embedding_bag(*_bags(table, bags), mode="sum", per_sample_weights=weights)


def _bags(
    table: SourceRows, bags: Sequence[Sequence[int]]
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The arguments of `embedding_bag`, with only the rows in use turned to float32."""
    ids = torch.tensor(list(chain(*bags)), dtype=torch.long)
    used, places = ids.unique(return_inverse=True)
    return places, table.rows[used].float(), torch.tensor([0, *accumulate(map(len, bags[:-1]))])
