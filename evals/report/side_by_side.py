"""Models beside their original, with a row for each language, format or task."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from evals.report import phrases
from evals.report.document import Cell, Row, Table, Tone
from evals.report.parts import PROBE, TEXT, Part, Rows, parts
from evals.report.shapes import Measure, ModelScores, PartDescription, ShownDifference
from evals.stats.shapes import DifferenceJson

ModelName = Literal["original", "swapped", "repaired"]

_TONES: dict[str, Tone | None] = {"worse": "bad", "better": "good", "unclear": None}


def measures(test: str, results: Mapping[str, Rows], column: str = "format") -> Iterator[Any]:
    """Yield a `Measure` for each part of a test. `results` has the rows of each `ModelName`."""
    return map(measure, parts(test, results, column))


def measure(part: Part) -> Measure:
    scores: ModelScores = {"original": part.mean(["original"]), "swapped": part.mean(["swapped"])}
    if "repaired" in part.models:
        scores["repaired"] = part.mean(["repaired"])
    changes = {model: _from_original(part, model) for model in part.models if model != "original"}
    return {**part.description, **scores, "changes": changes}


def _from_original(part: Part, model: str) -> ShownDifference:
    gap = part.difference([model], ["original"])
    found: ShownDifference = {
        "estimate": gap.value,
        "ci": list(gap.ci_within_range),
        "shown": "unclear",
    }
    better = -1 if part.description["lower_is_better"] else 1
    if gap.test().shows(better):
        found["shown"] = "better"
    elif gap.test().shows(-better):
        found["shown"] = "worse"
    return found


def name(part: PartDescription) -> str:
    if part["test"] == TEXT:
        return f"{part['part']} text"
    return f"{'arithmetic' if part['test'] == PROBE else part['test']}: {part['part']}"


def score(part: PartDescription, value: float) -> str:
    return phrases.percent(value) if part["unit"] == "accuracy" else phrases.number(value, ".3f")


def change(part: PartDescription, difference: DifferenceJson, tone: Tone | None = None) -> Cell:
    unit = phrases.points if part["unit"] == "accuracy" else partial(phrases.number, style="+.3f")
    return Cell(unit(difference["estimate"]), phrases.interval(difference["ci"], unit), tone)


def _size(part: PartDescription) -> str:
    size = phrases.count(part["items"], "passage" if part["test"] == TEXT else "item")
    return size if part["unit"] == "accuracy" else f"{part['unit']}, {size}"


def table(found: Sequence[Any], models: Sequence[ModelName]) -> Table:
    """Give each `Measure` a row and each model a column. The last is held against the original."""
    rows: list[Row] = []
    one: Measure
    for one in found:
        difference = one["changes"][models[-1]]
        rows.append(
            [
                Cell(name(one), _size(one)),
                *(score(one, one[model]) for model in models),
                change(one, difference, _TONES[difference["shown"]]),
                difference["shown"],
            ]
        )
    return Table(
        "",
        ["", *map(str.capitalize, models), f"{models[-1].capitalize()} − original", "Is"],
        rows,
        "Fewer bits per byte are better, and accuracies differ by points. The 95% intervals are "
        "paired, over passages or questions, and not corrected for their number.",
    )
