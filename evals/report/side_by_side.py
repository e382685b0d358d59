"""Models beside their original, a row for each language, format or task."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from evals.report import phrases
from evals.report.document import Cell, Row, Table, Tone
from evals.stats import scores
from evals.stats.scores import Rows

TEXT, PROBE = "text", "probe"
_TONES: dict[str, Tone | None] = {"worse": "bad", "better": "good", "unclear": None}


def measures(
    test: str, results: Mapping[str, Rows], column: str = "format"
) -> Iterator[dict[str, Any]]:
    """`results` has each model's rows, the original's among them."""
    for part in scores.parts(results["original"], column):
        rows = {model: scores.only(found, part, column) for model, found in results.items()}
        yield measure(test, part, rows)


def described(test: str, part: str, runs: Sequence[Rows]) -> dict[str, Any]:
    first = runs[0][0]
    unit = "bits per byte" if test == TEXT else first.get("metric", "score")
    return {
        "test": test,
        "part": part,
        "unit": "accuracy" if scores.is_accuracy(*runs) else unit,
        "lower_is_better": test == TEXT or bool(first.get("lower_is_better")),
        "items": len({row["item"] for row in runs[0]}),
    }


def measure(test: str, part: str, rows: Mapping[str, Rows]) -> dict[str, Any]:
    found = described(test, part, list(rows.values()))
    changes = {
        model: scores.compared(one, rows["original"], lower_is_better=found["lower_is_better"])
        for model, one in rows.items()
        if model != "original"
    }
    return found | {model: scores.mean([one]) for model, one in rows.items()} | {"changes": changes}


def name(found: dict[str, Any]) -> str:
    if found["test"] == TEXT:
        return f"{found['part']} text"
    return f"{'arithmetic' if found['test'] == PROBE else found['test']}: {found['part']}"


def level(found: dict[str, Any], value: float) -> str:
    return phrases.percent(value) if found["unit"] == "accuracy" else phrases.number(value, ".3f")


def change(found: dict[str, Any], difference: dict[str, Any]) -> Cell:
    unit = phrases.points if found["unit"] == "accuracy" else partial(phrases.number, style="+.3f")
    tone = _TONES[difference["shown"]] if "shown" in difference else None
    return Cell(unit(difference["estimate"]), phrases.interval(difference["ci"], unit), tone)


def _size(found: dict[str, Any]) -> str:
    unit = f"{found['unit']}, " * (found["unit"] != "accuracy")
    return unit + phrases.count(found["items"], "passage" if found["test"] == TEXT else "item")


def table(found: list[dict[str, Any]], models: tuple[str, ...]) -> Table:
    """The last model is held against the original."""
    rows: list[Row] = [
        [
            Cell(name(one), _size(one)),
            *(level(one, one[model]) for model in models),
            change(one, one["changes"][models[-1]]),
            one["changes"][models[-1]]["shown"],
        ]
        for one in found
    ]
    return Table(
        "",
        ["", *map(str.capitalize, models), f"{models[-1].capitalize()} − original", "Is"],
        rows,
        "Fewer bits per byte are better, and accuracies differ by points. The 95% intervals are "
        "paired, over passages or questions, and not corrected for their number.",
    )
