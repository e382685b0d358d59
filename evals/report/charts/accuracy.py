"""The charts of both arms' accuracies, and of the deficit on each part of the probe."""

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from evals.report import phrases
from evals.report.charts.marks import Series, draw_marks, fitting_limits
from evals.report.charts.style import ARM_COLOURS, EDGE, PERCENT, Key, add_legend, name_rows
from evals.report.figures import INK
from evals.report.summary import Stages


def accuracies(axes: Axes, stages: Stages, base: float | None) -> None:
    rows = range(len(stages))
    subjects = [stage["subject_accuracy"] for _, stage in stages]
    comparators = [stage["comparator_accuracy"] for _, stage in stages]
    axes.hlines(rows, subjects, comparators, color=EDGE, linewidth=3)
    # The subject is the smaller mark and lies on top, so that both show when they are level.
    (comparator,) = axes.plot(comparators, rows, "s", color=ARM_COLOURS["comparator"], ms=9)
    (subject,) = axes.plot(subjects, rows, "o", color=ARM_COLOURS["subject"], ms=7)
    keys: list[Key] = [(subject, "subject"), (comparator, "comparator")]
    if base is not None:
        keys.append((axes.axvline(base, color=INK, linestyle=":", linewidth=1.2), "base"))
    name_rows(axes, [name for name, _ in stages])
    axes.set_xlabel("Accuracy")
    axes.xaxis.set(major_formatter=PERCENT, major_locator=MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.grid(axis="x")
    add_legend(axes, keys)


def deficits(axes: Axes, levels: list[str], series: list[Series]) -> None:
    limits = fitting_limits(series, [0.0], (-1.0, 1.0))
    axes.axvline(0, color=INK, linewidth=0.8)
    keys = [(draw_marks(axes, each, limits, upright=False), each.name) for each in series]
    name_rows(axes, levels)
    for row in range(0, len(levels), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#f3f5f8", linewidth=0, zorder=0)
    axes.set(xlim=limits, xlabel="Subject minus comparator, points")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda at, _: phrases.number(100 * at, "+g")))
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.grid(axis="x")
    add_legend(axes, keys)
