"""The tokens of one forward pass, and what each of them may attend to.

One mask over a whole row would cost the square of its length, and hide nearly all of it. So the
tokens come in `Block`s that each list their own keys, and blocks of about one size are attended to
as one batch, a `Stack`.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, groupby
from typing import Any

import numpy as np
import torch

Indices = Sequence[int] | np.ndarray
# It takes the least length that an axis could have, and gives the length to pad it to.
Padding = Callable[[int], int]


@dataclass(frozen=True)
class Block:
    """Tokens that share most of their context, and so are attended to together."""

    # Queries and keys are numbered from the first token ever computed, also in a later pass.
    queries: range
    keys: Indices
    key_positions: Indices
    # It is None where the block is one plain sequence, in which each token sees those before it.
    visible: np.ndarray | None = None  # [queries, keys]


class Stack:
    """Blocks of about one size, padded into a batch. Only attention ever sees that padding."""

    def __init__(self, blocks: Sequence[Block], first: int, padding: Padding) -> None:
        """Number the queries from the token `first`, with which their pass begins."""
        queries = _padded([block.queries for block in blocks], first, padding)
        self.queries = queries - first  # [blocks, queries]
        self.keys = _padded([block.keys for block in blocks], 0, padding)  # [blocks, keys]
        self.key_positions = _padded([block.key_positions for block in blocks], 0, padding)
        self.visible = None  # [blocks, queries, keys]
        if blocks[0].visible is not None:
            visible = np.zeros((*self.queries.shape, self.keys.shape[1]), dtype=bool)
            # A padded query that saw nothing would give some kernels NaN gradients.
            visible[:, :, 0] = True
            for number, block in enumerate(blocks):
                visible[number, : len(block.queries), : len(block.keys)] = block.visible
            self.visible = torch.from_numpy(visible)


@dataclass(frozen=True)
class KernelCall:
    """A stack in the form that the attention kernel takes, on the model's device."""

    blocks: int
    queries: torch.Tensor  # [blocks × queries]
    keys: torch.Tensor  # [blocks × keys]
    # It is added to the scores. None leaves the masking to the causal kernel.
    mask: torch.Tensor | None  # [blocks, 1, heads that share a key × queries, keys]


@dataclass(frozen=True)
class Plan:
    """The calls that attend to a whole pass, and where each token stands among their outputs."""

    calls: list[KernelCall]
    places: torch.Tensor  # [tokens]


@dataclass(frozen=True)
class RowBounds:
    """Where the sequences of a pass begin and end, as a variable-length kernel takes it."""

    offsets: torch.Tensor  # [sequences + 1]
    longest: int


class Memory:
    """What passes keep of their tokens, in tables by name: each layer's keys and its values."""

    def __init__(self, room: int) -> None:
        """A new table has `room` for at least so many tokens."""
        self.room = room
        self.tables: dict[object, torch.Tensor] = {}  # [room, ...]

    def write(self, name: object, first: int, rows: torch.Tensor) -> torch.Tensor:
        """Keep the rows from `first` on, and return the whole table."""
        end = first + len(rows)
        table = self.tables.get(name)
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
    """The one row of a forward pass. The model hands it on to the attention of every layer."""

    ids: Indices  # [tokens]
    positions: Indices  # [tokens]
    # The blocks' queries cover the tokens, in order.
    blocks: Sequence[Block]
    # With a memory, the pass sees the tokens of earlier passes, and adds its own.
    memory: Memory | None = None
    # Only the hidden states of these tokens reach the head. None lets all through.
    scored: Indices | None = None
    # The model puts its own paths here, for its layers to find.
    gpu_paths: Collection[str] = ()
    # The first layer makes these, and the others use them. Each sliding window has its own plan.
    plans: dict[int | None, Plan] = field(default_factory=dict)
    row_bounds: RowBounds | None = None

    @classmethod
    def of_rows(cls, rows: Sequence[Indices], scored: Indices) -> "Packing":
        """Lay sequences end to end, without looking for anything that they share."""
        lengths = [len(row) for row in rows]
        spans = [range(end - n, end) for n, end in zip(lengths, accumulate(lengths), strict=True)]
        blocks = [Block(span, span, range(len(span))) for span in spans]
        positions = list(chain.from_iterable(map(range, lengths)))
        return cls(np.concatenate(rows), positions, blocks, scored=scored)

    @property
    def first(self) -> int:
        """This is the number of the pass's first token, among all that were ever computed."""
        return self.blocks[0].queries.start

    def stacks(self) -> tuple[list[Stack], torch.Tensor]:
        """Return the stacks, and where each token stands among all of their padded queries."""

        def size(block: Block) -> tuple[int, int]:
            return steady(len(block.queries)), steady(len(block.keys))

        padding = steady if "steady_shapes" in self.gpu_paths else _exact
        stacks = []
        places = np.empty(len(self.ids), dtype=np.int64)  # [tokens]
        earlier_queries = 0
        for _, alike in groupby(sorted(self.blocks, key=size), size):
            blocks = list(alike)
            stack = Stack(blocks, self.first, padding)
            padded_length = stack.queries.shape[1]
            for number, block in enumerate(blocks):
                start, count = block.queries.start - self.first, len(block.queries)
                place = earlier_queries + number * padded_length
                places[start : start + count] = range(place, place + count)
            stacks.append(stack)
            earlier_queries += stack.queries.numel()
        return stacks, torch.from_numpy(places)

    def inputs(self, device: torch.device | str = "cpu") -> dict[str, Any]:
        """Return the keyword arguments of a model's forward pass."""
        return {
            "input_ids": as_tensor(self.ids, device)[None],  # [1, tokens]
            "position_ids": as_tensor(self.positions, device)[None],  # [1, tokens]
            # Four dimensions stop transformers from making a mask. Being empty, it fails loudly in
            # a model that does not hand `packing` on to its attention.
            "attention_mask": torch.ones((1, 1, 0, 0), dtype=torch.bool, device=device),
            "use_cache": False,
            "packing": self,
        }


def as_tensor(values: Indices, device: torch.device | str = "cpu") -> torch.Tensor:
    """Return the integers as a tensor. numpy reads a long list much faster than torch does."""
    return torch.from_numpy(np.array(values, dtype=np.int64)).to(device)


def steady(count: int) -> int:
    """Round up to a power of two, since a GPU picks or builds a kernel for every new shape."""
    return 1 << (count - 1).bit_length()


def _exact(count: int) -> int:
    return count


def _padded(rows: Sequence[Indices], fill: int, padding: Padding) -> torch.Tensor:
    shape = padding(len(rows)), padding(max(map(len, rows)))
    table = np.full(shape, fill, dtype=np.int64)
    for number, row in enumerate(rows):
        table[number, : len(row)] = row
    return torch.from_numpy(table)
