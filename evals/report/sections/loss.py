"""Where the loss lies, and where each method won it back, in words."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import accumulate

from evals.report import phrases
from evals.report.document import Block, Paragraph, Row, Section, Table
from evals.report.phrases import difference, listed, percent
from evals.stats.location import SYMBOLIC

# Levels are named if half of them hold this much of a loss or a recovery, or one holds over half.
_MOST = 0.75
# Each column of the results, with its key in the report.
_COLUMNS = {"format": "each_format", "task": "tasks"}


def loss(report: dict) -> Section:
    found = report["loss"]
    blocks: list[Block] = [Paragraph(sentence) for sentence in found["sentences"]]
    if formats := found["formats"]:
        names = {
            "symbolic": "Symbolic format",
            "worded": f"Worded formats ({_worded(found)})",
            "reading": "Worded minus symbolic",
        }
        blocks.append(
            Table(
                "Before post-training",
                ["Prompts", "Deficit, points"],
                [[name, difference(formats[key])] for key, name in names.items()],
                "All formats ask the same items. They differ in their words, and may also differ "
                "in how numbers are written, so this does not say what causes a loss.",
            )
        )
    blocks += [_parts(report, column, found[key]) for column, key in _COLUMNS.items()]
    return Section("loss", "Where the loss lies", blocks)


def _parts(report: dict, column: str, parts: list[dict]) -> Table:
    rows: list[Row] = [
        [
            one[column],
            difference(one["deficit_part"]),
            *map(difference, one["closed_part"].values()),
        ]
        for one in parts
    ]
    closed = [f"Closed by {phrases.label(report, name)}" for name in report["methods"]]
    note = (
        "Each column adds up to the figure for the whole probe. These are descriptions, not tests: "
        "the intervals are not corrected for their number."
    )
    header = [column.capitalize(), "Deficit", *closed]
    return Table(f"Each {column}'s part, points", header, rows, note)


def describe(report: dict, found: dict) -> list[str]:
    """`found` is what `evals.stats.location.locate` gives."""
    if not phrases.has_deficit(report):
        return ["No deficit was shown on the whole probe, so there is no loss to place."]
    sentences = [_worded_or_symbolic(found)] if found["formats"] else []
    columns = {column: found[key] for column, key in _COLUMNS.items() if len(found[key]) > 1}
    if not columns:
        return sentences

    def placed(subject: str, size: Callable[[dict], float]) -> str:
        places = [
            (column, _where({one[column]: size(one) for one in parts}, column))
            for column, parts in columns.items()
        ]
        (column, where), *others = places
        rest = "".join(f"; by {other}, it {place}" for other, place in others)
        return f"By {column}, {subject} {where}{rest}."

    sentences.append(placed("the loss", lambda one: -one["deficit_part"]["estimate"]))
    for name, method in report["methods"].items():
        # A recovery that may be chance has no place.
        if _is_positive(method["recovered_share"]):
            subject = f"what {phrases.label(report, name)} closed"
            sentences.append(placed(subject, partial(_closed_by, name)))
    return sentences


def _closed_by(method: str, part: dict) -> float:
    return part["closed_part"][method]["estimate"]


def _is_negative(found: dict) -> bool:
    return found["ci"][1] is not None and found["ci"][1] < 0


def _is_positive(found: dict) -> bool:
    return found["ci"][0] is not None and found["ci"][0] > 0


def _worded(found: dict) -> str:
    return _named(
        [one["format"] for one in found["each_format"] if one["format"] != SYMBOLIC], "format"
    )


def _named(levels: list[str], column: str) -> str:
    return listed(levels) if len(levels) <= 4 else phrases.count(len(levels), column)


def _worded_or_symbolic(found: dict) -> str:
    formats, answer = found["formats"], "is not clearly different"
    if _is_negative(formats["reading"]):
        answer = "is greater in the worded formats"
    elif _is_positive(formats["reading"]):
        answer = "is greater in the symbolic format"
    return (
        f"The deficit is {difference(formats['symbolic'])} points in the symbolic format and "
        f"{difference(formats['worded'])} in the worded ones ({_worded(found)}). With a difference "
        f"of {difference(formats['reading'])}, the loss {answer}."
    )


def _where(parts: Mapping[str, float], column: str) -> str:
    """By the levels that went the same way as the whole, so that no share passes 100%."""
    sizes = {level: size for level, size in parts.items() if round(size, 12) > 0}
    total, ranked = sum(sizes.values()), sorted(sizes, key=lambda level: -sizes[level])
    shares = list(accumulate(sizes[level] / total for level in ranked))
    needed = 1 + sum(share < _MOST for share in shares)
    if 2 * needed > len(parts) and round(shares[0], 12) <= 0.5:
        text = "is spread out"
    else:
        named = ranked[: needed if 2 * needed <= len(parts) else 1]
        text = f"lies mostly ({percent(shares[len(named) - 1])}) in {_named(named, column)}"
    if against := [level for level, size in parts.items() if round(size, 12) < 0]:
        text += f", not counting {_named(against, column)}, which went the other way"
    return text
