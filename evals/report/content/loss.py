"""Where the loss lies, and where each method won it back, in words."""

from collections.abc import Mapping
from itertools import accumulate

from evals.report import phrases, readings
from evals.report.phrases import difference, listed, percent
from evals.stats.location import SYMBOLIC, ByWording, Column, LevelPart, Location
from evals.stats.shapes import FindingsJson

# Levels are named if half of them hold this much of a loss or a recovery, or one holds over half.
_MOST = 0.75


def describe(report: FindingsJson, location: Location) -> list[str]:
    if not readings.has_deficit(report):
        return ["No deficit was shown on the whole probe, so there is no loss to place."]
    sentences = []
    if location["formats"]:
        sentences.append(_worded_or_symbolic(location["formats"], worded_formats(location)))
    columns = {column: parts for column, parts in by_column(location).items() if len(parts) > 1}
    if not columns:
        return sentences
    sentences.append(_placed("the loss", columns, None))
    for name, method in report["methods"].items():
        # A recovery that may be chance has no place.
        if readings.is_above_zero(method["recovered_share"]["ci"]):
            what = f"what {phrases.marked_label(report, name)} closed"
            sentences.append(_placed(what, columns, name))
    return sentences


def by_column(location: Location) -> dict[Column, list[LevelPart]]:
    return {"format": location["each_format"], "task": location["tasks"]}


def worded_formats(location: Location) -> str:
    formats = [one["format"] for one in location["each_format"] if one["format"] != SYMBOLIC]
    return _named(formats, "format")


def _named(levels: list[str], column: Column) -> str:
    return listed(levels) if len(levels) <= 4 else phrases.count(len(levels), column)


def _worded_or_symbolic(deficits: ByWording, worded: str) -> str:
    answer = "is not clearly different"
    if readings.is_below_zero(deficits["reading"]["ci"]):
        answer = "is greater in the worded formats"
    elif readings.is_above_zero(deficits["reading"]["ci"]):
        answer = "is greater in the symbolic format"
    return (
        f"The deficit is {difference(deficits['symbolic'])} points in the symbolic format and "
        f"{difference(deficits['worded'])} in the worded ones ({worded}). With a difference "
        f"of {difference(deficits['reading'])}, the loss {answer}."
    )


def _placed(what: str, columns: Mapping[Column, list[LevelPart]], method: str | None) -> str:
    """Say where a method closed the gap, or with None, where the loss lies."""

    def size(part: LevelPart) -> float:
        if method is None:
            return -part["deficit_part"]["estimate"]
        return part["closed_part"][method]["estimate"]

    clauses: list[str] = []
    for column, parts in columns.items():
        where = _where({part[column]: size(part) for part in parts}, column)
        clauses.append(f"by {column}, it {where}" if clauses else f"By {column}, {what} {where}")
    return "; ".join(clauses) + "."


def _where(parts: Mapping[str, float], column: Column) -> str:
    """Go by the levels that went the same way as the whole, so that no share passes 100%."""
    sizes = {level: size for level, size in parts.items() if round(size, 12) > 0}
    total, ranked = sum(sizes.values()), sorted(sizes, key=lambda level: -sizes[level])
    shares = list(accumulate(sizes[level] / total for level in ranked))
    needed = 1 + sum(share < _MOST for share in shares)
    if 2 * needed <= len(parts):
        text = f"lies mostly ({percent(shares[needed - 1])}) in {_named(ranked[:needed], column)}"
    elif round(shares[0], 12) > 0.5:
        text = f"lies mostly ({percent(shares[0])}) in {ranked[0]}"
    else:
        text = "is spread out"
    if against := [level for level, size in parts.items() if round(size, 12) < 0]:
        text += f", not counting {_named(against, column)}, which went the other way"
    return text
