"""Token sequences as a tree, in which a common beginning stands once.

A node is a token after one context. Nodes are numbered in their order of arrival, so the nodes that
no pass has computed yet are always the last ones, and a node's ancestors all have lower numbers.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from recovery.packing.layout import Block, Memory, Packing

# A path lists a sequence's nodes, from its first token on.
Path = list[int]

# A block takes in paths until it has this many times their own keys, which bounds wasted attention.
_MOST_KEYS = 1.5
# This stands for the parent of a sequence's first token.
_ROOT = -1


@dataclass
class _Draft:
    """A block that may still take in paths. Its queries are their new nodes, from `first` on."""

    first: int
    keys: set[int] = field(default_factory=set)
    paths: list[Path] = field(default_factory=list)
    # For each new node, this has the place in `paths` of the one that brought it.
    owners: list[int] = field(default_factory=list)

    def has_room_for(self, path: Path) -> bool:
        return len(self.keys.union(path)) <= _MOST_KEYS * len(path)

    def add(self, path: Path, new_nodes: int) -> None:
        self.keys.update(path)
        self.owners += [len(self.paths)] * new_nodes
        self.paths.append(path)

    def block(self) -> Block:
        keys = np.array(sorted(self.keys))
        on_path = np.zeros((len(self.paths), len(keys)), dtype=bool)  # [paths, keys]
        positions = np.empty(len(keys), dtype=np.int64)
        for row, path in zip(on_path, self.paths, strict=True):
            places = keys.searchsorted(path)
            row[places] = True
            positions[places] = np.arange(len(path))
        queries = range(self.first, self.first + len(self.owners))
        # A node sees itself and its ancestors, which are the lower numbers on its path.
        visible = on_path[self.owners] & (keys <= np.array(queries)[:, None])  # [queries, keys]
        return Block(queries, keys, positions, visible)


class TokenTree:
    """It grows by `extend`, and hands each node out once, through one of its `take_` methods."""

    def __init__(self) -> None:
        self.ids: list[int] = []  # [nodes]
        self.positions: list[int] = []  # [nodes]
        # It maps a node and a token to the node that follows.
        self._children: dict[tuple[int, int], int] = {}
        # These hold the nodes that have not been taken yet.
        self._drafts: list[_Draft] = []

    def __len__(self) -> int:
        return len(self.ids)

    def extend(self, path: Sequence[int], ids: Iterable[int]) -> Path:
        """Return the path that goes on with these ids, and add the nodes that the tree lacks.

        Paths that begin alike should be added one after another, so that they share a block.
        """
        longer, first_new = list(path), len(self)
        for token in ids:
            parent = longer[-1] if longer else _ROOT
            node = self._children.setdefault((parent, token), len(self.ids))
            if node == len(self.ids):
                self.ids.append(token)
                self.positions.append(len(longer))
            longer.append(node)
        if new_nodes := len(self) - first_new:
            if not (self._drafts and self._drafts[-1].has_room_for(longer)):
                self._drafts.append(_Draft(first_new))
            self._drafts[-1].add(longer, new_nodes)
        return longer

    def has(self, path: Path, token: int) -> bool:
        """Tell whether the path already goes on with this token."""
        return (path[-1], token) in self._children

    def take_all(self) -> Packing:
        """Return the whole tree as one pass."""
        (packing,) = self.take_passes(len(self), None)
        return packing

    def take_tips(self, most: int) -> list[Path]:
        """Take the new paths, if they are at most so many and each brought only its last node.

        That is the shape of a decoding pass. Otherwise take nothing, and return an empty list.
        """
        paths = [path for draft in self._drafts for path in draft.paths]
        new_nodes = sum(len(draft.owners) for draft in self._drafts)
        if len(paths) > most or new_nodes > len(paths):
            return []
        self._drafts = []
        return paths

    def take_passes(self, tokens: int, memory: Memory | None) -> Iterator[Packing]:
        """Yield the nodes that no earlier pass had, in passes of about this many tokens."""
        drafts, self._drafts = self._drafts, []
        blocks: list[Block] = []
        for draft in drafts:
            blocks.append(draft.block())
            span = slice(blocks[0].queries.start, blocks[-1].queries.stop)
            if span.stop - span.start >= tokens or draft is drafts[-1]:
                yield Packing(self.ids[span], self.positions[span], blocks, memory)
                blocks = []
