"""The chart of a loss or a reward over the updates of training."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from evals.report.charts.style import add_legend

# Longer runs are averaged into this many points.
MOST_POINTS = 100


@dataclass(frozen=True)
class Line:
    """One run of training. The seeds of an arm share a name, and so one entry of the legend."""

    name: str
    colour: str
    updates: list[int]
    values: list[float | None]


def progress(axes: Axes, lines: list[Line], quantity: str) -> None:
    drawn = {}
    for line in lines:
        points = np.array([line.updates, line.values], dtype=float)  # [2, update]
        bins = np.array_split(points, min(len(line.updates), MOST_POINTS), axis=1)
        means = np.array([part.mean(axis=1) for part in bins]).T  # [2, bin]
        marker = "o" if len(line.updates) == 1 else ""
        (drawn[line.name],) = axes.plot(
            *means, color=line.colour, linewidth=1.3, alpha=0.85, marker=marker
        )
    axes.set(xlabel="Step", ylabel=quantity)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.grid(axis="y")
    add_legend(axes, [(handle, name) for name, handle in drawn.items()])
