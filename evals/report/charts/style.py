"""The colours, labels and legends that all charts share."""

import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from evals.report import phrases
from evals.report.escapes import one_line
from evals.stats.shapes import FindingsJson

# Colour-blind readers can tell these colours of Okabe and Ito apart.
ARM_COLOURS = {"subject": "#d55e00", "comparator": "#0072b2"}
METHOD_COLOURS = ("#009e73", "#b8559a", "#c98a00", "#56a0d3", "#7a5c3e", "#5b4bb7")
EDGE = "#c9ced8"
PERCENT = FuncFormatter(lambda value, _: phrases.number(100 * value, "g") + "%")

# An entry of a legend is what was drawn, and its name.
Key = tuple[Any, str]


def method_colour(report: FindingsJson, name: str) -> str:
    position = list(report["methods"]).index(name)
    return METHOD_COLOURS[position % len(METHOD_COLOURS)]


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), [_short(name, 16) for name in names])
    axes.set_ylim(len(names) - 0.45, -0.55)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def add_legend(axes: Axes, keys: Sequence[Key]) -> None:
    columns = 3 if max(len(name) for _, name in keys) <= 15 else 2
    legend = axes.figure.legend(
        [handle for handle, _ in keys],
        ["name"] * len(keys),
        loc="outside upper center",
        ncols=columns,
        handletextpad=0.4,
        columnspacing=1.4,
    )
    # The names are set afterwards, because Matplotlib may drop one that begins with an underscore.
    for text, (_, name) in zip(legend.get_texts(), keys, strict=True):
        text.set_text(_short(name, 28))


def _short(name: str, width: int) -> str:
    return "\n".join(textwrap.wrap(one_line(name), width, max_lines=3, placeholder="…"))
