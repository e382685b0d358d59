"""Figures for each part of a probe, such as each task."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from evals.results import Pair

STRATA = ("task", "format", "digits", "carries")

# A cut takes any pair of results down to the prompts of one part.
Cut = Callable[[Pair], Pair]


def break_down(
    first: Pair, columns: Sequence[str], figures: Callable[[Cut], Mapping[str, Any]]
) -> dict[str, list[Any]]:
    """For each column, list every `level` that it has together with the `figures` of its cut."""
    found: dict[str, list[Any]] = {}
    for column in filter(first.subject.has, columns):
        levels = first.with_meaningful(column).subject.levels(column)
        # Tasks and formats keep the probe's own order.
        if column not in ("task", "format"):
            levels.sort()
        found[column] = [{"level": level, **figures(_cut(column, level))} for level in levels]
    return found


def _cut(column: str, level: str | int) -> Cut:
    return lambda pair: pair.with_meaningful(column).where(column, level)
