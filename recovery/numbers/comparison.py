"""The encodings side by side: figures with paired intervals, a table and a plot."""

import textwrap
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from evals.report import phrases
from evals.report.as_markdown import as_markdown
from evals.report.document import Cell, Chart, Document, Paragraph, Row, Section, Table
from evals.report.figures import GREY, INK, draw
from evals.stats.estimates import item_mean
from recovery.numbers.results import Result
from recovery.numbers.scores import r_squared


def compare(results: Mapping[str, Mapping[str, list[Result]]]) -> list[dict[str, Any]]:
    """From each encoding's results by test, a row for each test, task and encoding."""
    baseline = next(iter(results.values()))
    rows = []
    for test, first in baseline.items():
        for task in sorted({row["task"] for row in first}):
            kept = [index for index, row in enumerate(first) if row["task"] == task]
            for name, own in results.items():
                other = None if own is baseline else [first[index] for index in kept]
                figures = _figures([own[test][index] for index in kept], other)
                rows.append({"test": test, "task": task, "encoding": name} | figures)
    return rows


def _figures(own: list[Result], baseline: list[Result] | None) -> dict[str, Any]:
    found: dict[str, Any] = {"problems": len(own), "tokens": fmean(row["tokens"] for row in own)}
    for key, column in (("accuracy", "correct"), ("log_smape", "log_smape")):
        if column in own[0]:
            found[key] = _mean([row[column] for row in own], 0)
            pairs = zip(own, baseline or (), strict=False)
            gaps = [a[column] - b[column] for a, b in pairs]
            found[f"{key}_gain"] = _mean(gaps, -1) if gaps else None
    if "log_smape" in own[0]:
        # An answer that cannot be read counts as 0. Leaving it out would flatter the model.
        given = [Decimal(x) for row in own for x in row["given"] or ["0"] * len(row["answer"])]
        found["r_squared"] = r_squared(given, [Decimal(y) for row in own for y in row["answer"]])
    if "first_wrong_step" in own[0]:
        wrong = (row["first_wrong_step"]["name"] for row in own if not row["correct"])
        found["first_wrong_steps"] = dict(Counter(wrong).most_common())
    return found


def _mean(values: list[float], lowest: float) -> dict[str, Any]:
    found = item_mean(np.array([values], dtype=float), np.arange(len(values))).difference()
    low, high = found.ci
    ends = [lowest if low is None else max(low, lowest), 1.0 if high is None else min(high, 1.0)]
    return {"estimate": found.estimate, "ci": ends}


def tables(found: dict[str, Any]) -> list[Table]:
    def share(one: dict[str, Any] | None) -> Cell:
        if one is None:
            return Cell("")
        return Cell(phrases.percent(one["estimate"]), phrases.interval(one["ci"], phrases.percent))

    def gain(one: dict[str, Any] | None) -> Cell:
        return phrases.difference(one) if one else Cell("")

    columns = {
        "Exact": lambda row: share(row["accuracy"]),
        "Gain, points": lambda row: gain(row["accuracy_gain"]),
        "log-sMAPE": lambda row: share(row.get("log_smape")),
        "log-sMAPE gain": lambda row: gain(row.get("log_smape_gain")),
        "R²": lambda row: Cell(_r_squared(row["r_squared"]) if "r_squared" in row else ""),
        "Tokens a problem": lambda row: Cell(f"{row['tokens']:.1f}"),
        "First wrong step": lambda row: Cell(
            ", ".join(f"{name} {n}" for name, n in row.get("first_wrong_steps", {}).items())
        ),
    }
    made = []
    for test in dict.fromkeys(row["test"] for row in found["results"]):
        rows = [row for row in found["results"] if row["test"] == test]
        used = {name: cell for name, cell in columns.items() if any(cell(r).text for r in rows)}
        cells: list[Row] = [
            [r["task"], r["encoding"], *(c(r) for c in used.values())] for r in rows
        ]
        made.append(Table(test, ["Task", "Encoding", *used], cells, words=2))
    return made


def _r_squared(value: float | None) -> str:
    return "below −1" if value is not None and value < -1 else phrases.number(value, ".4f")


def summary(found: dict[str, Any]) -> list[str]:
    name, first = next(iter(found["training"].items()))
    lines = [
        f"Each model was trained once, on {first['problems']:,} problems. Intervals are 95% "
        "intervals over held-out problems, and leave out the luck of the seed."
        + f" Gains are paired, against {name}."
        * (len(found["training"]) > 1)
    ]
    if any(one.get("curriculum") for one in found["training"].values()):
        lines.append("Only bittokens had a curriculum, so its gains are not the encoding's alone.")
    if "bits_per_byte" in first:
        bits = (f"{name} {one['bits_per_byte']:.3f}" for name, one in found["training"].items())
        lines.append(f"Bits per byte on held-out text: {', '.join(bits)}.")
    if grpo := first.get("grpo"):
        lines.append(
            f"GRPO took validation accuracy from {phrases.percent(grpo['before'])} to "
            f"{phrases.percent(grpo['after'])}, and was {'kept' if grpo['kept'] else 'undone'}."
        )
    return lines


def markdown(found: dict[str, Any]) -> str:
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


def plot(found: dict[str, Any]) -> bytes:
    rows = found["results"]
    chart = Chart("comparison", "", "", partial(_draw, rows=rows), 0.9 + 0.45 * len(rows))
    return draw(chart, "svg")


def _draw(axes: Any, rows: list[dict[str, Any]]) -> None:
    parts = [key for key in ("test", "task") if len({row[key] for row in rows}) > 1]
    for place, row in enumerate(rows):
        axes.plot([100 * end for end in row["accuracy"]["ci"]], [place] * 2, color=GREY)
        axes.plot(100 * row["accuracy"]["estimate"], place, "o", color=INK, clip_on=False)
    labels = [
        ", ".join(row[key] for key in (*parts, "encoding")) + f" ({row['tokens']:.0f})"
        for row in rows
    ]
    axes.set_yticks(range(len(rows)), [textwrap.fill(label, 28) for label in labels])
    axes.set(xlim=(0, 100), ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlabel("Exact, % (tokens a problem in brackets)")
    axes.grid(axis="x")
