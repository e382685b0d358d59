"""Figures for each part of a probe, such as each task."""

from collections.abc import Callable, Sequence
from typing import Any

from evals.results import Pair

STRATA = ("task", "format", "digits", "carries")


def break_down(
    first: Pair, columns: Sequence[str], figures: Callable[[Callable[[Pair], Pair]], dict[str, Any]]
) -> dict[str, list[dict[str, Any]]]:
    """For each level of each column, `figures` gets a function that cuts any pair down to it."""
    found: dict[str, list[dict[str, Any]]] = {}
    for column in filter(first.subject.has, columns):
        levels = first.with_meaningful(column).subject.levels(column)
        found[column] = [
            {"level": level} | figures(_cut(column, level))
            for level in (levels if column in ("task", "format") else sorted(levels))
        ]
    return found


def _cut(column: str, level: Any) -> Callable[[Pair], Pair]:
    return lambda pair: pair.with_meaningful(column).where(column, level)
