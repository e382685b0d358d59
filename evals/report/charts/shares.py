"""The charts of recovered shares: against the reference, and against the tokens spent."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from evals.report import phrases
from evals.report.charts.marks import (
    CROSS,
    Limits,
    Mark,
    Series,
    draw_marks,
    fitting_limits,
    has_damage,
)
from evals.report.charts.style import EDGE, PERCENT, Key, add_legend, name_rows
from evals.report.figures import GREY, INK

_BAND = "#e6e9ef"
# Tokens that differ by more than this factor get a log scale.
_LINEAR_RANGE = 25
# One mark needs this part of an axis to itself.
_ROOM = 0.022
# The interval of a result may stretch the frame of the curves this far from its estimate.
_REACH = 0.5
# Beyond these shares a wild interval would squeeze everything else into a line.
_WIDEST = (-1.5, 2.5)


def forest(
    axes: Axes, series: list[Series], reference: float | None, reference_ci: Sequence[float] | None
) -> None:
    """Draw each series' one mark in a row of its own."""
    limits = _share_limits(series, reference)
    if reference_ci:
        axes.axvspan(*reference_ci, color=_BAND, linewidth=0, zorder=0)
    if reference is not None and limits[0] <= reference <= limits[1]:
        axes.axvline(reference, color=INK, linestyle="--", linewidth=1)
        above: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "va": "bottom"}
        axes.text(reference, 1.01, "reference", ha="center", **above)
    for edge in (0, 1):
        axes.axvline(edge, color=EDGE, linewidth=0.8, zorder=1)
    for row, each in enumerate(series):
        draw_marks(axes, each, limits, upright=False)
        if each.marks[0].estimate is None:
            axes.text(0.02, row, "undefined", color=GREY, va="center")
    name_rows(axes, [each.name for each in series])
    axes.set(xlim=limits, xlabel="Recovered share")
    axes.xaxis.set(major_formatter=PERCENT, major_locator=MaxNLocator(5, steps=[1, 2.5, 5, 10]))


def recovery(
    axes: Axes, series: list[Series], reference: float | None, from_zero: bool = False
) -> None:
    """Draw curves whose last mark is their result. With `from_zero`, they start at the origin."""
    framing = [replace(each, marks=_framing(each.marks)) for each in series]
    limits = _share_limits(framing, reference)
    _set_token_axis(axes, series)
    axes.set(ylim=limits, ylabel="Recovered share")
    axes.yaxis.set(major_formatter=PERCENT, major_locator=MaxNLocator(7, steps=[1, 2.5, 5, 10]))
    axes.grid(axis="y")
    axes.axhline(0, color=EDGE, linewidth=1, zorder=1)
    origin = [Mark(0, 0, (0, 0))] if from_zero and axes.get_xscale() == "linear" else []
    keys: list[Key] = []
    for each in _moved_apart(axes, series):
        joined = origin + [mark for mark in each.marks if mark.is_within(limits)]
        (line,) = axes.plot(
            [mark.at for mark in joined],
            [mark.estimate or 0 for mark in joined],
            color=each.colour,
            linestyle=(0, (4, 2)) if each.dashed else "-",
            linewidth=1.8,
        )
        draw_marks(axes, replace(each, marks=each.marks[:-1]), limits, upright=True, is_faint=True)
        end = draw_marks(axes, replace(each, marks=each.marks[-1:]), limits, upright=True)
        keys.append(((line, end) if from_zero else end, each.name))
    if reference is not None:
        rule = axes.axhline(reference, color=INK, linestyle=":", linewidth=1.1, zorder=1)
        keys.append((rule, f"reference, {phrases.share_value(reference)}"))
    if any(len(each.marks) > 1 for each in series):
        keys.append((Line2D([], [], color=GREY, marker="o", ms=4, linestyle=""), "checkpoint"))
    if has_damage(series):
        keys.append((Line2D([], [], **CROSS), phrases.DAMAGED))
    add_legend(axes, keys)


def _share_limits(series: list[Series], reference: float | None) -> Limits:
    return fitting_limits(series, [0.0, 1.0, reference or 0.0], _WIDEST)


def _set_token_axis(axes: Axes, series: list[Series]) -> None:
    spent = [mark.at for each in series for mark in each.marks if mark.at > 0] or [1.0]
    if max(spent) <= _LINEAR_RANGE * min(spent):
        axes.set(xlim=(0, 1.08 * max(spent)), xlabel="Training tokens")
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    else:
        axes.set(xscale="log", xlim=(min(spent) / 2, max(spent) * 2))
        axes.set_xlabel("Training tokens (log scale)")
        axes.xaxis.set(major_locator=LogLocator(numticks=9), minor_locator=NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: phrases.tokens(value)))


def _framing(marks: list[Mark]) -> list[Mark]:
    """Keep only the near part of the result's own interval. Wide ones would squeeze the curves."""
    if not marks:
        return []
    *checkpoints, result = marks
    lowest, highest = (result.estimate or 0) - _REACH, (result.estimate or 0) + _REACH
    near = [end and min(max(end, lowest), highest) for end in result.ci]
    return [*(replace(mark, ci=(None, None)) for mark in checkpoints), replace(result, ci=near)]


def _moved_apart(axes: Axes, series: list[Series]) -> list[Series]:
    """Spread out marks at nearly the same tokens, where one method's bar would hide another's."""
    scale = axes.xaxis.get_transform()
    left, right = scale.transform(np.array(axes.get_xlim()))
    room = _ROOM * (right - left)
    places = sorted(
        (float(scale.transform(np.array([mark.at]))[0]), row, index)
        for row, each in enumerate(series)
        for index, mark in enumerate(each.marks)
    )
    crowds: list[list[tuple[float, int, int]]] = []
    crowd_start = -np.inf
    for place in places:
        if place[0] - crowd_start >= room:
            crowds.append([])
            crowd_start = place[0]
        crowds[-1].append(place)
    moved = [replace(each, marks=list(each.marks)) for each in series]
    for crowd in crowds:
        middle = sum(at for at, _, _ in crowd) / len(crowd)
        # However many there are, none may stray far from its tokens.
        spacing = min(room, 2 * room / len(crowd))
        for rank, (_, row, index) in enumerate(crowd):
            at = middle + spacing * (rank - (len(crowd) - 1) / 2)
            tokens = float(scale.inverted().transform(np.array([at]))[0])
            moved[row].marks[index] = replace(series[row].marks[index], at=tokens)
    return moved
