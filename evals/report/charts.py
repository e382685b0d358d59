"""How each chart is drawn. An interval that leaves the frame, or has no end, ends in an arrow."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from evals.report import phrases
from evals.report.escapes import one_line
from evals.report.figures import GREY, INK

# Okabe and Ito's colours, which colour-blind readers can tell apart.
ARM_COLOURS = {"subject": "#d55e00", "comparator": "#0072b2"}
METHOD_COLOURS = ("#009e73", "#b8559a", "#c98a00", "#56a0d3", "#7a5c3e", "#5b4bb7")
CURVE_POINTS = 100
_BAND = "#e6e9ef"
_EDGE = "#c9ced8"
_CROSS: dict[str, Any] = {
    "color": INK,
    "marker": "x",
    "markersize": 11,
    "markeredgewidth": 1.3,
    "linestyle": "",
    "zorder": 4,
}
# Tokens that differ by more than this factor get a log scale.
_LINEAR_RANGE = 25
# The part of an axis that one mark needs to itself.
_ROOM = 0.022
# How far from its estimate the interval of a result may stretch the frame of the curves.
_REACH = 0.5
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
    is_damaged: bool = False

    @classmethod
    def of_share(cls, at: float, share: dict) -> "Mark":
        return cls(at, share["estimate"], share["ci"], share["excluded"])

    @classmethod
    def of_outcome(cls, at: float, found: dict) -> "Mark":
        """Of a method, or of a point on its curve."""
        mark = cls.of_share(at, found["recovered_share"])
        return replace(mark, is_damaged=found["comparator_damaged"])


@dataclass(frozen=True)
class Series:
    name: str
    colour: str
    marks: list[Mark]
    hollow: bool = False
    dashed: bool = False


def forest(axes: Axes, series: list[Series], report: dict) -> None:
    limits = _share_limits(series, report)
    if report["reference_ci"]:
        axes.axvspan(*report["reference_ci"], color=_BAND, linewidth=0, zorder=0)
    if report["reference"] is not None and limits[0] <= report["reference"] <= limits[1]:
        axes.axvline(report["reference"], color=INK, linestyle="--", linewidth=1)
        above: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "va": "bottom"}
        axes.text(report["reference"], 1.01, "reference", ha="center", **above)
    for edge in (0, 1):
        axes.axvline(edge, color=_EDGE, linewidth=0.8, zorder=1)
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
    axes.hlines(rows, arms["subject"], arms["comparator"], color=_EDGE, linewidth=3)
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


def recovery(axes: Axes, series: list[Series], report: dict, from_zero: bool = False) -> None:
    """A series' last mark is its result. With `from_zero`, each line starts at the origin."""
    limits = _share_limits([replace(each, marks=_framing(each.marks)) for each in series], report)
    spent = [mark.at for each in series for mark in each.marks if mark.at > 0] or [1.0]
    is_linear = max(spent) <= _LINEAR_RANGE * min(spent)
    if is_linear:
        axes.set(xlim=(0, 1.08 * max(spent)), xlabel="Training tokens")
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    else:
        axes.set(xscale="log", xlim=(min(spent) / 2, max(spent) * 2))
        axes.set_xlabel("Training tokens (log scale)")
        axes.xaxis.set(major_locator=LogLocator(numticks=9), minor_locator=NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: phrases.tokens(value)))
    axes.set(ylim=limits, ylabel="Recovered share")
    axes.yaxis.set(major_formatter=_PERCENT, major_locator=MaxNLocator(7, steps=[1, 2.5, 5, 10]))
    axes.grid(axis="y")
    axes.axhline(0, color=_EDGE, linewidth=1, zorder=1)
    keys = []
    for each in _moved_apart(axes, series):
        drawn = [mark for mark in each.marks if _is_within(mark, limits)]
        origin = [Mark(0, 0, (0, 0))] if from_zero and is_linear else []
        dashes = (0, (4, 2)) if each.dashed else "-"
        (line,) = axes.plot(
            [mark.at for mark in origin + drawn],
            [mark.estimate or 0 for mark in origin + drawn],
            color=each.colour,
            linestyle=dashes,
            linewidth=1.8,
        )
        _marks(axes, replace(each, marks=each.marks[:-1]), limits, upright=True, is_faint=True)
        end = _marks(axes, replace(each, marks=each.marks[-1:]), limits, upright=True)
        keys.append(((line, end) if from_zero else end, each.name))
    others: list[tuple[Any, str]] = []
    if report["reference"] is not None:
        rule = axes.axhline(report["reference"], color=INK, linestyle=":", linewidth=1.1, zorder=1)
        others.append((rule, f"reference, {phrases.share_value(report['reference'])}"))
    if any(len(each.marks) > 1 for each in series):
        others.append((Line2D([], [], color=GREY, marker="o", ms=4, linestyle=""), "checkpoint"))
    if any(mark.is_damaged for each in series for mark in each.marks):
        others.append((Line2D([], [], **_CROSS), phrases.DAMAGED))
    _legend(axes, [*keys, *others])


def _framing(marks: list[Mark]) -> list[Mark]:
    """Wide intervals would squeeze the curves, so only the near part of a result's own counts."""
    framing = [replace(mark, ci=(None, None)) for mark in marks[:-1]]
    for end in marks[-1:]:
        near = (end.estimate or 0) - _REACH, (end.estimate or 0) + _REACH
        framing.append(replace(end, ci=[at and min(max(at, near[0]), near[1]) for at in end.ci]))
    return framing


def _moved_apart(axes: Axes, series: list[Series]) -> list[Series]:
    """Methods with one budget have their marks at the same tokens, where bars would hide bars."""
    scale = axes.xaxis.get_transform()
    left, right = scale.transform(np.array(axes.get_xlim()))
    room = _ROOM * (right - left)
    places = sorted(
        (float(scale.transform(np.array([mark.at]))[0]), row, index)
        for row, each in enumerate(series)
        for index, mark in enumerate(each.marks)
    )
    crowds: list[list[tuple[float, int, int]]] = []
    for place in places:
        if not crowds or place[0] - crowds[-1][0][0] >= room:
            crowds.append([])
        crowds[-1].append(place)
    moved = [replace(each, marks=list(each.marks)) for each in series]
    for crowd in crowds:
        middle = sum(at for at, _, _ in crowd) / len(crowd)
        # However many there are, none may stray far from its tokens.
        step = min(room, 2 * room / len(crowd))
        for rank, (_, row, index) in enumerate(crowd):
            at = middle + step * (rank - (len(crowd) - 1) / 2)
            tokens = float(scale.inverted().transform(np.array([at]))[0])
            moved[row].marks[index] = replace(series[row].marks[index], at=tokens)
    return moved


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
    return _limits(series, [0.0, 1.0, report["reference"] or 0.0], _WIDEST)


def _limits(
    series: list[Series], shown: list[float], widest: tuple[float, float]
) -> tuple[float, float]:
    for mark in (mark for each in series for mark in each.marks):
        if mark.estimate is not None:
            shown = [*shown, mark.estimate, *(end for end in mark.ci if end is not None)]
    low, high = max(min(shown), widest[0]), min(max(shown), widest[1])
    margin = 0.07 * (high - low) or 0.01
    return low - margin, high + margin


def _is_within(mark: Mark, limits: tuple[float, float]) -> bool:
    return mark.estimate is not None and limits[0] <= mark.estimate <= limits[1]


def _marks(
    axes: Axes, series: Series, limits: tuple[float, float], upright: bool, is_faint: bool = False
) -> Any:
    def plot(at: list[float], values: Sequence[float | None], **style: Any) -> Any:
        x, y = (at, values) if upright else (values, at)
        style = {"color": series.colour, "clip_on": False, **style}
        return axes.plot(np.array(x, dtype=float), np.array(y, dtype=float), **style)[0]

    alpha, width = (0.35, 0.9) if is_faint else (0.8, 1.8)
    for mark in (mark for mark in series.marks if mark.estimate is not None):
        low = -math.inf if mark.ci[0] is None else mark.ci[0]
        high = math.inf if mark.ci[1] is None else mark.ci[1]
        hole = mark.excluded
        for start, end in [(low, hole[0]), (hole[1], high)] if hole else [(low, high)]:
            if start < limits[1] and end > limits[0]:
                span = [max(start, limits[0]), min(end, limits[1])]
                plot([mark.at] * 2, span, linewidth=width, alpha=alpha)
        arrow: dict[str, Any] = {
            "markersize": 4 if is_faint else 5,
            "alpha": alpha,
            "markeredgewidth": 0,
        }
        if low < limits[0]:
            plot([mark.at], [limits[0]], marker="v" if upright else "<", **arrow)
        if high > limits[1]:
            plot([mark.at], [limits[1]], marker="^" if upright else ">", **arrow)
    marks = [mark for mark in series.marks if _is_within(mark, limits)]
    if damaged := [mark for mark in marks if mark.is_damaged]:
        plot([mark.at for mark in damaged], [mark.estimate for mark in damaged], **_CROSS)
    shape = "s" if series.dashed else "o"
    return plot(
        [mark.at for mark in marks],
        [mark.estimate for mark in marks],
        linestyle="",
        marker="D" if series.colour == GREY else shape,
        markerfacecolor="white" if series.hollow else series.colour,
        markersize=4 if is_faint else 7 if upright else 6,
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
