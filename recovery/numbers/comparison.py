"""The encodings side by side: figures with paired intervals, a table and a plot."""

import textwrap
from collections import Counter
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial
from statistics import fmean
from typing import Any, NotRequired, TypedDict

import numpy as np

from evals.report import phrases
from evals.report.as_markdown import as_markdown
from evals.report.document import Cell, Chart, Document, Paragraph, Row, Section, Table
from evals.report.figures import GREY, INK, draw
from evals.stats.estimates import item_mean
from recovery.numbers.results import Result
from recovery.numbers.scores import r_squared
from recovery.numbers.settings import ODD
from recovery.numbers.trainer import TrainingFacts


class Mean(TypedDict):
    estimate: float
    # These are the two ends of its 95% interval.
    ci: list[float]


class Figures(TypedDict):
    """One encoding's scores on one task of one test. The first encoding's gains are None."""

    test: str
    task: str
    encoding: str
    problems: int
    tokens: float
    accuracy: Mean
    accuracy_gain: Mean | None
    # Only questions, whose answers are numbers, have these three.
    log_smape: NotRequired[Mean]
    log_smape_gain: NotRequired[Mean | None]
    r_squared: NotRequired[float | None]
    # For the calculator, this counts its wrong answers by the step at which they went wrong.
    first_wrong_steps: NotRequired[dict[str, int]]


class Comparison(TypedDict):
    """The content of comparison.json."""

    format_version: int
    name: str
    training: dict[str, TrainingFacts]
    results: list[Figures]


def compare(results: Mapping[str, Mapping[str, list[Result]]]) -> list[Figures]:
    """Sum up each encoding's results by test and task. The first encoding is the baseline."""
    first, found = next(iter(results)), []
    for test, all_rows in results[first].items():
        for task in sorted({row["task"] for row in all_rows}):
            rows = {
                encoding: [row for row in by_test[test] if row["task"] == task]
                for encoding, by_test in results.items()
            }
            for encoding, own in rows.items():
                baseline = None if encoding == first else rows[first]
                found.append(_figures(test, encoding, own, baseline))
    return found


def _figures(test: str, encoding: str, own: list[Result], baseline: list[Result] | None) -> Figures:
    def mean_and_gain(score: Callable[[Result], float]) -> tuple[Mean, Mean | None]:
        mean = _mean(list(map(score, own)), lowest=0)
        if baseline is None:
            return mean, None
        gaps = [score(one) - score(other) for one, other in zip(own, baseline, strict=True)]
        return mean, _mean(gaps, lowest=-1)

    accuracy, accuracy_gain = mean_and_gain(lambda row: row["correct"])
    found = Figures(
        test=test,
        task=own[0]["task"],
        encoding=encoding,
        problems=len(own),
        tokens=fmean(row["tokens"] for row in own),
        accuracy=accuracy,
        accuracy_gain=accuracy_gain,
    )
    if "log_smape" in own[0]:
        found["log_smape"], found["log_smape_gain"] = mean_and_gain(lambda row: row["log_smape"])
        found["r_squared"] = _r_squared_of(own)
    if "first_wrong_step" in own[0]:
        wrong = (row["first_wrong_step"]["name"] for row in own if not row["correct"])
        found["first_wrong_steps"] = dict(Counter(wrong).most_common())
    return found


def _mean(values: list[float], lowest: float) -> Mean:
    """Return the mean with its interval, which is held between `lowest` and 1."""
    found = item_mean(np.array([values], dtype=float), np.arange(len(values))).difference()
    low, high = found.ci
    ends = [lowest if low is None else max(low, lowest), 1.0 if high is None else min(high, 1.0)]
    return Mean(estimate=found.estimate, ci=ends)


def _r_squared_of(rows: list[Result]) -> float | None:
    given: list[str] = []
    true: list[str] = []
    for row in rows:
        assert isinstance(row["answer"], list)
        true += row["answer"]
        # An answer that cannot be read counts as 0. Leaving it out would flatter the model.
        given += row["given"] or ["0"] * len(row["answer"])
    return r_squared(list(map(Decimal, given)), list(map(Decimal, true)))


def tables(found: Comparison) -> list[Table]:
    """Make a table for each test, without the columns that would be empty."""
    made = []
    for test in dict.fromkeys(row["test"] for row in found["results"]):
        figures = [row for row in found["results"] if row["test"] == test]
        cells = list(map(_cells, figures))
        titles = [title for title in cells[0] if any(row[title].text for row in cells)]
        rows: list[Row] = [
            [one["task"], one["encoding"], *(row[title] for title in titles)]
            for one, row in zip(figures, cells, strict=True)
        ]
        made.append(Table(test, ["Task", "Encoding", *titles], rows, words=2))
    return made


def _cells(row: Figures) -> dict[str, Cell]:
    wrong_steps = row.get("first_wrong_steps", {}).items()
    return {
        "Exact": _share_cell(row["accuracy"]),
        "Gain, points": _gain_cell(row["accuracy_gain"]),
        "log-sMAPE": _share_cell(row.get("log_smape")),
        "log-sMAPE gain": _gain_cell(row.get("log_smape_gain")),
        "R²": _r_squared_cell(row["r_squared"]) if "r_squared" in row else Cell(""),
        "Tokens a problem": Cell(f"{row['tokens']:.1f}"),
        "First wrong step": Cell(", ".join(f"{name} {count}" for name, count in wrong_steps)),
    }


def _share_cell(mean: Mean | None) -> Cell:
    if mean is None:
        return Cell("")
    return Cell(phrases.percent(mean["estimate"]), phrases.interval(mean["ci"], phrases.percent))


def _gain_cell(gain: Mean | None) -> Cell:
    if gain is None:
        return Cell("")
    return Cell(phrases.points(gain["estimate"]), phrases.interval(gain["ci"]))


def _r_squared_cell(value: float | None) -> Cell:
    return Cell("below −1" if value is not None and value < -1 else phrases.number(value, ".4f"))


def summary(found: Comparison) -> list[str]:
    """Return the paragraphs that say how the figures came about, and what qualifies them."""
    trainings = found["training"]
    baseline, first = next(iter(trainings.items()))
    lead = (
        f"Each model was trained once, on {first['problems']:,} problems. Intervals are 95% "
        "intervals over held-out problems, and leave out the luck of the seed."
    )
    if len(trainings) > 1:
        lead += f" Gains are paired, against {baseline}."
    lines = [lead]
    if len(trainings) > 1 and any(one.get("curriculum") for one in trainings.values()):
        lines.append("Only bittokens had a curriculum, so its gains are not the encoding's alone.")
    if any(row["test"].endswith(ODD) for row in found["results"]):
        lines.append(
            "Only the tables of odd operands rule out answers from memory. Training may have had "
            "any other product or quotient with an operand doubled or halved."
        )
    if "bits_per_byte" in first:
        bits = (f"{name} {one['bits_per_byte']:.3f}" for name, one in trainings.items())
        lines.append(f"Bits per byte on held-out text: {', '.join(bits)}.")
    if grpo := first.get("grpo"):
        lines.append(
            f"GRPO took validation accuracy from {phrases.percent(grpo['before'])} to "
            f"{phrases.percent(grpo['after'])}, and was {'kept' if grpo['kept'] else 'undone'}."
        )
    return lines


def markdown(found: Comparison) -> str:
    rows: list[Row] = [
        [name, f"{one['parameters']:,}", f"{one['tokens']:,}", phrases.duration(one["seconds"])]
        for name, one in found["training"].items()
    ]
    training = Table("", ["Encoding", "Parameters", "Tokens", "Time"], rows)
    sections = [
        Section("results", "Results", [*tables(found)]),
        Section("cost", "Training", [training]),
    ]
    lead, *rest = summary(found)
    verdict = Cell("none, as the comparison is exploratory")
    return as_markdown(
        Document(found["name"], "", verdict, lead, list(map(Paragraph, rest)), sections)
    )


def plot(found: Comparison) -> bytes:
    """Draw each row's accuracy with its interval, as SVG."""
    rows = found["results"]
    chart = Chart("comparison", "", "", partial(_draw, rows=rows), 0.9 + 0.45 * len(rows))
    return draw(chart, "svg")


def _draw(axes: Any, rows: list[Figures]) -> None:
    has_tests = len({row["test"] for row in rows}) > 1
    has_tasks = len({row["task"] for row in rows}) > 1
    labels = []
    for place, row in enumerate(rows):
        axes.plot([100 * end for end in row["accuracy"]["ci"]], [place] * 2, color=GREY)
        axes.plot(100 * row["accuracy"]["estimate"], place, "o", color=INK, clip_on=False)
        label = f"{row['encoding']} ({row['tokens']:.0f})"
        if has_tasks:
            label = f"{row['task']}, {label}"
        if has_tests:
            label = f"{row['test']}, {label}"
        labels.append(textwrap.fill(label, 28))
    axes.set_yticks(range(len(rows)), labels)
    axes.set(xlim=(0, 100), ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlabel("Exact, % (tokens a problem in brackets)")
    axes.grid(axis="x")
