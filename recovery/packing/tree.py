"""Token sequences as a tree, in which a common beginning stands once."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from recovery.packing.layout import Block, Memory, Packing

# The nodes from the root on. A node is a token after one context, numbered in order of arrival.
Path = list[int]

# A block takes in paths until it has this many times their own keys, which bounds wasted attention.
_MOST_KEYS = 1.5


@dataclass
class _Draft:
    first: int
    keys: set[int] = field(default_factory=set)
    paths: list[Path] = field(default_factory=list)
    # For each new node, the path that brought it.
    owners: list[int] = field(default_factory=list)


class TokenTree:
    def __init__(self) -> None:
        self.ids: list[int] = []
        self.positions: list[int] = []
        self._children: dict[tuple[int, int], int] = {}
        self._drafts: list[_Draft] = []

    def __len__(self) -> int:
        return len(self.ids)

    def extend(self, path: Sequence[int], ids: Iterable[int]) -> Path:
        """The path that goes on with these ids. Related paths are cheapest one after another."""
        longer, before = list(path), len(self)
        for token in ids:
            node = self._children.setdefault((longer[-1] if longer else -1, token), len(self.ids))
            if node == len(self.ids):
                self.ids.append(token)
                self.positions.append(len(longer))
            longer.append(node)
        if len(self) > before:
            self._file(longer, before)
        return longer

    def has(self, path: Path, token: int) -> bool:
        return (path[-1], token) in self._children

    def _file(self, path: Path, first_new: int) -> None:
        if not self._drafts or len(self._drafts[-1].keys.union(path)) > _MOST_KEYS * len(path):
            self._drafts.append(_Draft(first_new))
        draft = self._drafts[-1]
        draft.keys.update(path)
        draft.owners += [len(draft.paths)] * (len(self) - first_new)
        draft.paths.append(path)

    def take_all(self) -> Packing:
        """The whole tree as one pass."""
        (packing,) = self.take_passes(len(self), None)
        return packing

    def take_tips(self, most: int) -> list[Path]:
        """The paths since the last pass, if they are few and each brought just its last node."""
        paths = [path for draft in self._drafts for path in draft.paths]
        if not 0 < len(paths) <= most or len(paths) < len(self) - self._drafts[0].first:
            return []
        self._drafts = []
        return paths

    def take_passes(self, tokens: int, memory: Memory | None) -> Iterator[Packing]:
        """The nodes that no earlier pass had, in passes of about this many tokens."""
        drafts, self._drafts = self._drafts, []
        blocks: list[Block] = []
        for draft in drafts:
            blocks.append(self._block(draft))
            span = slice(blocks[0].queries.start, blocks[-1].queries.stop)
            if span.stop - span.start >= tokens or draft is drafts[-1]:
                yield Packing(self.ids[span], self.positions[span], blocks, memory)
                blocks = []

    def _block(self, draft: _Draft) -> Block:
        keys = np.array(sorted(draft.keys))
        on_path = np.zeros((len(draft.paths), len(keys)), dtype=bool)
        positions = np.empty(len(keys), dtype=np.int64)
        for row, path in zip(on_path, draft.paths, strict=True):
            places = keys.searchsorted(path)
            row[places], positions[places] = True, np.arange(len(path))
        queries = range(draft.first, draft.first + len(draft.owners))
        # A node arrives after its ancestors, so on one path the lower number comes first.
        visible = on_path[draft.owners] & (keys <= np.array(queries)[:, None])
        return Block(queries, keys, positions, visible)
