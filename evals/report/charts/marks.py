"""Estimates with their intervals. One that leaves the frame, or has no end, ends in an arrow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from evals.report.figures import GREY, INK
from evals.stats.shapes import Ends, RecoveryJson, ShareJson

# A cross marks a share that a fall of the comparator flatters.
CROSS: dict[str, Any] = {
    "color": INK,
    "marker": "x",
    "markersize": 11,
    "markeredgewidth": 1.3,
    "linestyle": "",
    "zorder": 4,
}

Limits = tuple[float, float]


@dataclass(frozen=True)
class Mark:
    """An estimate with its interval; `at` is its row, or its tokens."""

    at: float
    estimate: float | None
    ci: Ends
    excluded: Sequence[float] | None = None
    is_damaged: bool = False

    @classmethod
    def of_share(cls, at: float, share: ShareJson) -> "Mark":
        return cls(at, share["estimate"], share["ci"], share["excluded"])

    @classmethod
    def of_recovery(cls, at: float, found: RecoveryJson) -> "Mark":
        mark = cls.of_share(at, found["recovered_share"])
        return replace(mark, is_damaged=found["comparator_damaged"])

    def is_within(self, limits: Limits) -> bool:
        return self.estimate is not None and limits[0] <= self.estimate <= limits[1]


@dataclass(frozen=True)
class Series:
    name: str
    colour: str
    marks: list[Mark]
    hollow: bool = False
    dashed: bool = False


def has_damage(series: Sequence[Series]) -> bool:
    return any(mark.is_damaged for each in series for mark in each.marks)


def fitting_limits(series: Sequence[Series], shown: Sequence[float], widest: Limits) -> Limits:
    """Return limits that hold every mark and the values `shown`, as far as `widest` allows."""
    values = list(shown)
    for mark in (mark for each in series for mark in each.marks):
        if mark.estimate is not None:
            values += [mark.estimate, *(end for end in mark.ci if end is not None)]
    low, high = max(min(values), widest[0]), min(max(values), widest[1])
    margin = 0.07 * (high - low) or 0.01
    return low - margin, high + margin


def draw_marks(
    axes: Axes, series: Series, limits: Limits, *, upright: bool, is_faint: bool = False
) -> Line2D:
    """Draw the intervals and then the estimates, and return the latter for a legend."""

    def plot(at: list[float], values: Sequence[float | None], **style: Any) -> Line2D:
        x, y = (at, values) if upright else (values, at)
        style = {"color": series.colour, "clip_on": False, **style}
        return axes.plot(np.array(x, dtype=float), np.array(y, dtype=float), **style)[0]

    if is_faint:
        alpha, bar_width, arrow_size, mark_size = 0.35, 0.9, 4, 4
    else:
        alpha, bar_width, arrow_size, mark_size = 0.8, 1.8, 5, (7 if upright else 6)
    arrow: dict[str, Any] = {"markersize": arrow_size, "alpha": alpha, "markeredgewidth": 0}
    for mark in (mark for mark in series.marks if mark.estimate is not None):
        low = -math.inf if mark.ci[0] is None else mark.ci[0]
        high = math.inf if mark.ci[1] is None else mark.ci[1]
        hole = mark.excluded
        bars = [(low, hole[0]), (hole[1], high)] if hole else [(low, high)]
        for start, end in bars:
            if start < limits[1] and end > limits[0]:
                span = [max(start, limits[0]), min(end, limits[1])]
                plot([mark.at, mark.at], span, linewidth=bar_width, alpha=alpha)
        if low < limits[0]:
            plot([mark.at], [limits[0]], marker="v" if upright else "<", **arrow)
        if high > limits[1]:
            plot([mark.at], [limits[1]], marker="^" if upright else ">", **arrow)
    marks = [mark for mark in series.marks if mark.is_within(limits)]
    if damaged := [mark for mark in marks if mark.is_damaged]:
        plot([mark.at for mark in damaged], [mark.estimate for mark in damaged], **CROSS)
    shape = "s" if series.dashed else "o"
    return plot(
        [mark.at for mark in marks],
        [mark.estimate for mark in marks],
        linestyle="",
        marker="D" if series.colour == GREY else shape,
        markerfacecolor="white" if series.hollow else series.colour,
        markersize=mark_size,
        zorder=3,
    )
