"""Figures and names in words, the same in the page, the Markdown, LaTeX and the terminal."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

from evals.report.document import Cell, Tone
from evals.stats.shapes import (
    DeficitJson,
    DifferenceJson,
    Ends,
    FindingsJson,
    MethodJson,
    MistakeRatesJson,
    RecoveryJson,
    ShareJson,
)
from evals.stats.wording import is_wild, share_text

# The report's shapes would bring SciPy into --help.
if TYPE_CHECKING:
    from evals.report.shapes import Report

NONE = "–"
STAGE = ("Subject", "Comparator", "Deficit, points")
GUARD_EFFECTS = {
    "blocks": "blocks support",
    "cannot_refute": "cannot refute",
    "qualifies": "qualifies the answer",
    "warns": "warning",
}
# It marks a share that a fall of the comparator flatters.
DAMAGED = "comparator fell"
# It marks a share that is not tested against the reference for want of seeds.
ONE_SEED = "one seed"
_METHOD_NAMES = {
    "sft": "SFT",
    "grpo": "GRPO",
    "without_math": "Pretraining without math",
    "with_math": "Pretraining with math",
}
_VERDICT_TONES: dict[str, Tone] = {
    "supported": "good",
    "refuted": "bad",
    "invalid": "bad",
    "inconclusive": "warn",
    "no_deficit": "quiet",
}


def number(value: float | None, style: str = ".1f") -> str:
    if value is None:
        return NONE
    # Rounding noise must not give a zero a sign; a small true value keeps its own.
    value = round(value, 12) + 0.0
    return format(value, style if value else style.lstrip("+")).replace("-", "−")


def percent(value: float | None) -> str:
    return NONE if value is None else number(100 * value) + "%"


def share_value(value: float | None) -> str:
    """Write a ratio of gaps, which unlike an accuracy can be wild."""
    return NONE if value is None else share_text(value).replace("-", "−")


def points(value: float | None) -> str:
    return NONE if value is None else number(100 * value, "+.1f")


def tokens(count: float | None) -> str:
    """Write a count to three significant figures, as in 1.25M."""
    if count is None:
        return NONE
    count = float(f"{count:.3g}")
    for scale, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= scale:
            return f"{count / scale:g}{suffix}"
    return f"{count:g}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def moment(at: datetime) -> str:
    return at.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def listed(words: Iterable[str]) -> str:
    *rest, last = words
    return f"{', '.join(rest)} and {last}" if rest else last


def interval(ends: Ends | None, unit: Callable[[float], str] = points) -> str:
    if ends is None:
        return NONE
    low, high = ends
    if low is None:
        return "unbounded" if high is None else f"up to {unit(high)}"
    return f"{unit(low)} or more" if high is None else f"{unit(low)} to {unit(high)}"


def difference(found: DifferenceJson) -> Cell:
    return Cell(points(found["estimate"]), interval(found["ci"]))


def nats(found: DifferenceJson | None) -> Cell:
    if found is None:
        return Cell(NONE)
    unit = partial(number, style="+.2f")
    return Cell(unit(found["estimate"]), interval(found["ci"], unit))


def deficit(found: DeficitJson | MistakeRatesJson) -> Cell:
    return Cell(points(found["deficit"]), interval(found["ci"]))


def stage(found: DeficitJson) -> list[Cell]:
    """Return the cells that stand under the headings STAGE."""
    accuracies = (found["subject_accuracy"], found["comparator_accuracy"])
    return [*(Cell(percent(accuracy)) for accuracy in accuracies), deficit(found)]


def share(found: ShareJson) -> Cell:
    if found["estimate"] is None:
        return Cell("undefined")
    ends = share_interval(found["ci"])
    if found["excluded"] and not all(map(is_wild, found["excluded"])):
        ends += f", except {share_interval(found['excluded'])}"
    return Cell(share_value(found["estimate"]), ends)


def share_interval(ends: Ends | None) -> str:
    low, high = ends or (None, None)
    if low is not None and high is not None and is_wild(low) and is_wild(high):
        return "too wide to tell" if low < 0 < high else share_value(low)
    return interval(ends, share_value)


def marked_share(found: RecoveryJson) -> Cell:
    """Write a recovered share, with a warning if a fall of the comparator flatters it."""
    cell = share(found["recovered_share"])
    if not found["comparator_damaged"]:
        return cell
    return Cell(cell.text, f"{cell.detail}, {DAMAGED}" if cell.detail else DAMAGED, "warn")


def reference(report: FindingsJson) -> Cell:
    if report["reference"] is None:
        return Cell("undefined")
    ends = report["reference_ci"]
    return Cell(share_value(report["reference"]), share_interval(ends) if ends else "")


def verdict(found: FindingsJson | MethodJson) -> Cell:
    """Write the verdict of a report, or that of one of its methods."""
    if found["verdict"] is None:
        return Cell("not judged", tone="quiet")
    return Cell(verdict_words(found["verdict"]), tone=_VERDICT_TONES[found["verdict"]])


def verdict_words(name: str) -> str:
    # A wide interval shows no deficit, and does not show that there is none.
    return "no deficit shown" if name == "no_deficit" else name


def reconstruction(report: "Report") -> str:
    """Return a sentence to append if the study's name or note mentions H51, or else nothing."""
    if "h51" not in f"{report['name']} {report['note']}".lower():
        return ""
    return (
        " The probe and the protocol are our reconstruction of those behind H51: we found neither "
        "the original code nor its items."
    )


def method_name(name: str) -> str:
    return _METHOD_NAMES.get(name, name)


def sentences(found: Iterable[str]) -> str:
    """Join sentences from the statistics, and spell the methods as the rest of the report does."""
    return re.sub(r"[^\s,]*[^\s,.:]", lambda word: method_name(word[0]), " ".join(found))


def label(report: FindingsJson, name: str, *further_marks: str) -> str:
    """Name a method, with a mark if its figures are no part of a valid verdict."""
    method = report["methods"][name]
    marks = []
    if not (method["declared"] or method["is_pretraining"]):
        marks.append("subject only" if method["subject_only"] else "exploratory")
    if method["faults"]:
        marks.append("invalid")
    marks += further_marks
    return method_name(name) + (f" ({', '.join(marks)})" if marks else "")


def marked_label(report: FindingsJson, name: str) -> str:
    """Name a method beside what it closed, with a warning if its comparator's fall is in that."""
    is_flattered = report["methods"][name]["comparator_damaged"]
    return label(report, name, DAMAGED) if is_flattered else label(report, name)


def step_label(report: FindingsJson, cure: str, step: str) -> str:
    """Name a step of a cure. That of a single method goes by the method's label."""
    return label(report, cure) if cure == step else f"{label(report, cure)}: {method_name(step)}"
