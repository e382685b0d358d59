"""The tokens of one forward pass, and what each of them may attend to."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, groupby
from typing import Any

import numpy as np
import torch

Indices = Sequence[int] | np.ndarray


@dataclass(frozen=True)
class Block:
    """Tokens that share most of their context, and so are attended to together."""

    # Both count from the first token ever computed.
    queries: range
    keys: Indices
    key_positions: Indices
    # Queries by keys. None stands for one plain sequence.
    visible: np.ndarray | None = None


class Stack:
    """Blocks of about one size, padded into a batch. Only attention ever sees that padding."""

    def __init__(self, blocks: Sequence[Block], first: int, size: Callable[[int], int]) -> None:
        """`size` gives the length of an axis from the least that would do."""
        self.queries = _padded([block.queries for block in blocks], first, size) - first
        self.keys = _padded([block.keys for block in blocks], 0, size)
        self.key_positions = _padded([block.key_positions for block in blocks], 0, size)
        self.visible = None
        if blocks[0].visible is not None:
            visible = np.zeros((*self.queries.shape, self.keys.shape[1]), dtype=bool)
            # A padded query that saw nothing would give some kernels NaN gradients.
            visible[:, :, 0] = True
            for sees, block in zip(visible, blocks, strict=False):
                sees[: len(block.queries), : len(block.keys)] = block.visible
            self.visible = torch.from_numpy(visible)


class Memory:
    """Every layer's keys and values so far, one row a token."""

    def __init__(self, room: int) -> None:
        self.room = room
        self.tables: dict[object, torch.Tensor] = {}

    def write(self, name: object, first: int, rows: torch.Tensor) -> torch.Tensor:
        """Keep the rows from `first` on, and return the whole table."""
        end, table = first + len(rows), self.tables.get(name)
        if table is None or len(table) < end:
            larger = rows.new_empty(max(self.room, end + end // 4), *rows.shape[1:])
            if table is not None:
                larger[:first] = table[:first]
            table = self.tables[name] = larger
        table[first:end] = rows
        return table

    def reserve(self, first: int, count: int) -> None:
        """Make room in every table for so many rows from `first` on."""
        for name, table in self.tables.items():
            if len(table) < first + count:
                self.write(name, first, table.new_zeros(count, *table.shape[1:]))


@dataclass
class Packing:
    ids: Indices
    positions: Indices
    # Their queries cover the tokens, in order.
    blocks: Sequence[Block]
    # The tokens of earlier passes, if they are kept.
    memory: Memory | None = None
    # The tokens whose hidden states reach the head; None for all.
    scored: Indices | None = None
    # The model's, which it puts here for its layers.
    gpu_paths: Collection[str] = ()
    # Tensors that every layer needs, made by the first.
    prepared: dict[object, Any] = field(default_factory=dict)

    @classmethod
    def of_rows(cls, rows: Sequence[Indices], scored: Indices) -> "Packing":
        """Sequences that share nothing."""
        lengths = [len(row) for row in rows]
        spans = [range(end - n, end) for n, end in zip(lengths, accumulate(lengths), strict=True)]
        blocks = [Block(span, span, range(len(span))) for span in spans]
        positions = list(chain.from_iterable(map(range, lengths)))
        return cls(np.concatenate(rows), positions, blocks, scored=scored)

    @property
    def first(self) -> int:
        return self.blocks[0].queries.start

    def stacks(self) -> tuple[list[Stack], torch.Tensor]:
        """With them, where each token stands among all their padded queries."""

        def size(block: Block) -> tuple[int, int]:
            return steady(len(block.queries)), steady(len(block.keys))

        axis = steady if "steady_shapes" in self.gpu_paths else int
        stacks, places, offset = [], np.empty(len(self.ids), dtype=np.int64), 0
        for _, alike in groupby(sorted(self.blocks, key=size), size):
            blocks = list(alike)
            stacks.append(Stack(blocks, self.first, axis))
            for block in blocks:
                start, count = block.queries.start - self.first, len(block.queries)
                places[start : start + count] = range(offset, offset + count)
                offset += stacks[-1].queries.shape[1]
            offset += stacks[-1].queries[len(blocks) :].numel()
        return stacks, torch.from_numpy(places)

    def inputs(self, device: torch.device | str = "cpu") -> dict[str, Any]:
        """The arguments of a model's forward pass."""
        return {
            "input_ids": as_tensor(self.ids, device)[None],
            "position_ids": as_tensor(self.positions, device)[None],
            # Four dimensions stop transformers from making a mask. Being empty, it fails loudly in
            # a model that does not hand `packing` on to its attention.
            "attention_mask": torch.ones((1, 1, 0, 0), dtype=torch.bool, device=device),
            "use_cache": False,
            "packing": self,
        }


def as_tensor(values: Indices, device: torch.device | str = "cpu") -> torch.Tensor:
    return torch.from_numpy(np.array(values, dtype=np.int64)).to(device)


def steady(count: int) -> int:
    """The next power of two. A GPU picks or builds a kernel for every new shape."""
    return 1 << (count - 1).bit_length()


def _padded(rows: Sequence[Indices], fill: int, size: Callable[[int], int]) -> torch.Tensor:
    table = np.full((size(len(rows)), size(max(map(len, rows)))), fill, dtype=np.int64)
    for line, row in zip(table, rows, strict=False):
        line[: len(row)] = row
    return torch.from_numpy(table)
