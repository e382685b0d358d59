"""Choosing the tokens to remove: rare words that no remaining token is made from."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

Merge = tuple[str, str]


def rarest_leaves(
    merges: Sequence[Merge], uses: Mapping[str, int], allowed: Collection[str], count: int
) -> set[str]:
    """Up to `count`. Of those that the text uses equally, the one that was learnt last goes."""
    sides, rank, made_from = defaultdict[str, list[str]](list), dict[str, int](), Counter[str]()
    for place, (left, right) in enumerate(merges):
        sides[left + right] += [left, right]
        rank.setdefault(left + right, place)
        made_from.update((left, right))
    used = Counter(uses)

    def entry(token: str) -> tuple[int, int, str]:
        return used[token], -rank.get(token, len(merges)), token

    leaves = [entry(token) for token in allowed if not made_from[token]]
    heapq.heapify(leaves)
    pruned: set[str] = set()
    while leaves and len(pruned) < count:
        *_, token = heapq.heappop(leaves)
        pruned.add(token)
        # Its text falls back on the two sides of its first merge.
        for side in sides[token][:2]:
            used[side] += used[token]
        for side in sides[token]:
            made_from[side] -= 1
            if not made_from[side] and side in allowed:
                heapq.heappush(leaves, entry(side))
    return pruned
