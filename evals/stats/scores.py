"""Paired differences in any score that a row has: right or wrong, a grade, or bits per byte."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from data_gen.base.errors import InputError
from evals.stats.estimates import Estimate, item_mean

Rows = Sequence[dict[str, Any]]


def parts(rows: Rows, column: str = "format") -> list[str]:
    return list(dict.fromkeys(str(row[column]) for row in rows if row.get(column) is not None))


def only(rows: Rows, part: str, column: str = "format") -> Rows:
    return [row for row in rows if str(row.get(column)) == part]


def is_accuracy(*runs: Rows) -> bool:
    return all(row.get("correct") is not None for rows in runs for row in rows)


def mean(runs: Sequence[Rows]) -> float:
    return _estimate(*_values(runs), is_accuracy(*runs)).value


def difference(runs: Sequence[Rows], others: Sequence[Rows]) -> Estimate:
    """Each run minus its partner, over the same questions."""
    values, items, weights = _values([*runs, *others])
    gaps = values[: len(runs)] - values[len(runs) :]
    return _estimate(gaps, items, weights, is_accuracy(*runs, *others))


def interval(gap: Estimate) -> list[float | None]:
    """No two accuracies differ by more than 1."""
    most = 1 if gap.is_accuracy else math.inf
    return [end and max(-most, min(end, most)) for end in gap.test().ci]


def compared(rows: Rows, original: Rows, *, lower_is_better: bool) -> dict[str, Any]:
    """The difference, and whether its interval shows the model to be worse or better."""
    gap = difference([rows], [original])
    test, way = gap.test(), -1 if lower_is_better else 1
    shown = "better" if test.shows(way) else "worse" if test.shows(-way) else "unclear"
    return {"estimate": test.value, "ci": interval(gap), "shown": shown}


def _values(runs: Sequence[Rows]) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    def key(row: dict[str, Any]) -> tuple[str, str]:
        return str(row["item"]), str(row["format"])

    runs = [sorted(rows, key=key) for rows in runs]
    keys = list(map(key, runs[0]))
    if any(list(map(key, rows)) != keys for rows in runs) or len(set(keys)) < len(keys):
        raise InputError("The models were not each scored once on the same questions.")
    column = "correct" if is_accuracy(*runs) else "score"
    values = np.array([[row[column] for row in rows] for rows in runs], dtype=float)
    _, items = np.unique([item for item, _ in keys], return_inverse=True)
    is_weighted = column == "score" and "weight" in runs[0][0]
    return values, items, np.array([row["weight"] for row in runs[0]]) if is_weighted else None


def _estimate(
    values: np.ndarray, items: np.ndarray, weights: np.ndarray | None, is_accuracy: bool
) -> Estimate:
    if weights is None:
        return item_mean(values, items, is_accuracy)
    # A ratio of sums, whose error is that of the weighted residuals.
    shares = weights / weights.mean()
    value = float((values * shares).mean())
    return replace(item_mean((values - value) * shares, items, is_accuracy=False), value=value)
