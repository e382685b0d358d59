"""Choosing the tokens to remove: rare words that no remaining token is made from."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

Merge = tuple[str, str]


def rarest_leaves(
    merges: Sequence[Merge], uses: Mapping[str, int], allowed: Collection[str], count: int
) -> set[str]:
    """Return up to `count` of the `allowed` tokens, taking those with the fewest `uses` first.

    Of tokens that are used equally, the one that was learnt last goes.
    """
    sides: defaultdict[str, list[str]] = defaultdict(list)
    rank: dict[str, int] = {}
    # A token is a leaf once no remaining merge has it as a side.
    times_a_side: Counter[str] = Counter()
    for place, (left, right) in enumerate(merges):
        sides[left + right] += [left, right]
        rank.setdefault(left + right, place)
        times_a_side.update((left, right))
    used = Counter(uses)

    def entry(token: str) -> tuple[int, int, str]:
        return used[token], -rank.get(token, len(merges)), token

    leaves = [entry(token) for token in allowed if not times_a_side[token]]
    heapq.heapify(leaves)
    pruned: set[str] = set()
    while leaves and len(pruned) < count:
        *_, token = heapq.heappop(leaves)
        pruned.add(token)
        # Its text falls back on the two sides of its first merge.
        for side in sides[token][:2]:
            used[side] += used[token]
        for side in sides[token]:
            times_a_side[side] -= 1
            if not times_a_side[side] and side in allowed:
                heapq.heappush(leaves, entry(side))
    return pruned
