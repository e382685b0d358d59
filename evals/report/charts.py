"""How each chart is drawn. An interval that leaves the frame, or has no end, ends in an arrow."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from evals.report import phrases
from evals.report.escapes import one_line
from evals.report.figures import GREY, INK

# Okabe and Ito's colours, which colour-blind readers can tell apart.
ARM_COLOURS = {"subject": "#d55e00", "comparator": "#0072b2"}
METHOD_COLOURS = ("#009e73", "#b8559a", "#c98a00", "#56a0d3", "#7a5c3e", "#5b4bb7")
CURVE_POINTS = 100
_BAND = "#e6e9ef"
# Beyond these shares a wild interval would squeeze everything else into a line.
_WIDEST = (-1.5, 2.5)
_PERCENT = FuncFormatter(lambda value, _: phrases.number(100 * value, "g") + "%")


@dataclass(frozen=True)
class Mark:
    """An estimate with its interval; `at` is its row, or its tokens."""

    at: float
    estimate: float | None
    ci: Sequence[float | None]
    excluded: Sequence[float] | None = None

    @classmethod
    def of_share(cls, at: float, share: dict) -> "Mark":
        return cls(at, share["estimate"], share["ci"], share["excluded"])


@dataclass(frozen=True)
class Series:
    name: str
    colour: str
    marks: list[Mark]
    hollow: bool = False


def forest(axes: Axes, series: list[Series], report: dict) -> None:
    limits = _share_limits(series, report)
    if report["reference_ci"]:
        axes.axvspan(*report["reference_ci"], color=_BAND, linewidth=0, zorder=0)
    axes.axvline(report["reference"], color=INK, linestyle="--", linewidth=1)
    above: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "va": "bottom"}
    axes.text(report["reference"], 1.01, "reference", ha="center", **above)
    for edge in (0, 1):
        axes.axvline(edge, color="#c9ced8", linewidth=0.8, zorder=1)
    for row, each in enumerate(series):
        _marks(axes, each, limits, upright=False)
        if each.marks[0].estimate is None:
            axes.text(0.02, row, "undefined", color=GREY, va="center")
    _rows(axes, [each.name for each in series])
    axes.set(xlim=limits, xlabel="Recovered share")
    axes.xaxis.set(major_formatter=_PERCENT, major_locator=MaxNLocator(5, steps=[1, 2.5, 5, 10]))


def accuracies(axes: Axes, stages: list[tuple[str, dict]], base: float | None) -> None:
    rows = range(len(stages))
    arms = {arm: [stage[f"{arm}_accuracy"] for _, stage in stages] for arm in ARM_COLOURS}
    axes.hlines(rows, arms["subject"], arms["comparator"], color="#c9ced8", linewidth=3)
    # The subject is the smaller mark and lies on top, so that both show when they are level.
    (comparator,) = axes.plot(arms["comparator"], rows, "s", color=ARM_COLOURS["comparator"], ms=9)
    (subject,) = axes.plot(arms["subject"], rows, "o", color=ARM_COLOURS["subject"], ms=7)
    keys: list[tuple[Any, str]] = [(subject, "subject"), (comparator, "comparator")]
    if base is not None:
        keys.append((axes.axvline(base, color=INK, linestyle=":", linewidth=1.2), "base"))
    _rows(axes, [name for name, _ in stages])
    axes.set_xlabel("Accuracy")
    axes.xaxis.set(major_formatter=_PERCENT, major_locator=MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.grid(axis="x")
    _legend(axes, keys)


def recovery(axes: Axes, series: list[Series], report: dict) -> None:
    limits = _share_limits(series, report)
    axes.set_xscale("log")
    axes.axhline(report["reference"], color=INK, linestyle="--", linewidth=0.8)
    keys = [(_marks(axes, each, limits, upright=True), each.name) for each in series]
    spent = [mark.at for each in series for mark in each.marks if mark.at > 0]
    axes.set(xlim=(min(spent) / 2, max(spent) * 2), ylim=limits)
    axes.set(xlabel="Training tokens (log scale)", ylabel="Recovered share")
    axes.xaxis.set(major_locator=LogLocator(numticks=9), minor_locator=NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: phrases.tokens(value)))
    axes.yaxis.set(major_formatter=_PERCENT, major_locator=MaxNLocator(6, steps=[1, 2.5, 5, 10]))
    axes.grid()
    _legend(axes, keys)


def deficits(axes: Axes, levels: list[str], series: list[Series]) -> None:
    limits = _limits(series, [0.0], (-1.0, 1.0))
    axes.axvline(0, color=INK, linewidth=0.8)
    keys = [(_marks(axes, each, limits, upright=False), each.name) for each in series]
    _rows(axes, levels)
    for row in range(0, len(levels), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#f3f5f8", linewidth=0, zorder=0)
    axes.set(xlim=limits, xlabel="Subject minus comparator, points")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda at, _: phrases.number(100 * at, "+g")))
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.grid(axis="x")
    _legend(axes, keys)


def training(axes: Axes, lines: list[tuple[str, str, list, list]], quantity: str) -> None:
    """Each line is a name, a colour, steps and values; the seeds of an arm share a name."""
    keys = {}
    for name, colour, steps, values in lines:
        points = np.array([steps, values], dtype=float)
        bins = np.array_split(points, min(len(steps), CURVE_POINTS), axis=1)
        means = np.array([part.mean(axis=1) for part in bins]).T
        marker = "o" if len(steps) == 1 else ""
        (keys[name],) = axes.plot(*means, color=colour, linewidth=1.3, alpha=0.85, marker=marker)
    axes.set(xlabel="Step", ylabel=quantity)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.grid(axis="y")
    _legend(axes, [(line, name) for name, line in keys.items()])


def _share_limits(series: list[Series], report: dict) -> tuple[float, float]:
    shown = [0.0, 1.0, report["reference"], *(report["reference_ci"] or ())]
    return _limits(series, shown, _WIDEST)


def _limits(
    series: list[Series], shown: list[float], widest: tuple[float, float]
) -> tuple[float, float]:
    for mark in (mark for each in series for mark in each.marks):
        if mark.estimate is not None:
            ends = [end for end in mark.ci if end is not None]
            shown = [*shown, mark.estimate, *(min(max(end, widest[0]), widest[1]) for end in ends)]
    margin = 0.07 * (max(shown) - min(shown)) or 0.01
    return min(shown) - margin, max(shown) + margin


def _marks(axes: Axes, series: Series, limits: tuple[float, float], upright: bool) -> Any:
    def plot(at: list[float], values: list[float], **style: Any) -> Any:
        x, y = (at, values) if upright else (values, at)
        return axes.plot(x, y, color=series.colour, clip_on=False, **style)[0]

    marks = [mark for mark in series.marks if mark.estimate is not None]
    for mark in marks:
        low = -math.inf if mark.ci[0] is None else mark.ci[0]
        high = math.inf if mark.ci[1] is None else mark.ci[1]
        hole = mark.excluded
        for start, end in [(low, hole[0]), (hole[1], high)] if hole else [(low, high)]:
            if start < limits[1] and end > limits[0]:
                span = [max(start, limits[0]), min(end, limits[1])]
                plot([mark.at] * 2, span, linewidth=1.1 if upright else 1.8, alpha=0.75)
        if low < limits[0]:
            plot([mark.at], [limits[0]], marker="v" if upright else "<", markersize=5)
        if high > limits[1]:
            plot([mark.at], [limits[1]], marker="^" if upright else ">", markersize=5)
    return plot(
        [mark.at for mark in marks],
        [mark.estimate for mark in marks if mark.estimate is not None],
        linestyle="-" if upright and len(marks) > 1 else "",
        marker="D" if series.colour in (INK, GREY) else "o",
        markerfacecolor="white" if series.hollow else series.colour,
        markersize=6,
        zorder=3,
    )


def _short(name: str, width: int) -> str:
    return "\n".join(textwrap.wrap(one_line(name), width, max_lines=3, placeholder="…"))


def _rows(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), [_short(name, 16) for name in names])
    axes.set_ylim(len(names) - 0.45, -0.55)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def _legend(axes: Axes, keys: list[tuple[Any, str]]) -> None:
    columns = 3 if max(len(name) for _, name in keys) <= 15 else 2
    legend = axes.figure.legend(
        [handle for handle, _ in keys],
        ["name"] * len(keys),
        loc="outside upper center",
        ncols=columns,
        handletextpad=0.4,
        columnspacing=1.4,
    )
    # Set afterwards, because Matplotlib may drop a label that begins with an underscore.
    for text, (_, name) in zip(legend.get_texts(), keys, strict=True):
        text.set_text(_short(name, 28))
