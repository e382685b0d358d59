"""Where the loss lies, and where each method won it back, in words."""

from collections.abc import Mapping
from itertools import accumulate

from evals.report import phrases
from evals.report.document import Block, Paragraph, Row, Section, Table
from evals.report.phrases import difference, listed, percent

# Tasks are named if half of them hold this much of a loss or a recovery, or one holds over half.
_MOST = 0.75


def loss(report: dict) -> Section:
    found = report["loss"]
    blocks: list[Block] = [Paragraph(sentence) for sentence in found["sentences"]]
    if formats := found["formats"]:
        names = {
            "symbolic": "Symbolic format (computing)",
            "worded": "Worded formats",
            "reading": "Worded minus symbolic (reading)",
        }
        blocks.append(
            Table(
                "Before post-training",
                ["Prompts", "Deficit, points"],
                [[name, difference(formats[key])] for key, name in names.items()],
                "The symbolic format has no sentence to read, only signs, max and sort, so its "
                "loss is put down to computing. What the worded formats lose beyond that, on the "
                "same items, is put down to reading the question.",
            )
        )
    rows: list[Row] = [
        [
            one["task"],
            difference(one["deficit_part"]),
            *map(difference, one["closed_part"].values()),
        ]
        for one in found["tasks"]
    ]
    closed = [f"Closed by {phrases.label(report, name)}" for name in report["methods"]]
    note = (
        "Each column adds up to the figure for the whole probe. These are descriptions, not tests: "
        "the intervals are not corrected for their number."
    )
    blocks.append(Table("Each task's part, points", ["Task", "Deficit", *closed], rows, note))
    return Section("loss", "Where the loss lies", blocks)


def describe(report: dict, found: dict) -> list[str]:
    """`found` is what `evals.stats.location.locate` gives."""
    if not phrases.has_deficit(report):
        return ["No deficit was shown on the whole probe, so there is no loss to place."]
    sentences = [_reading_or_computing(found["formats"])] if found["formats"] else []
    if len(found["tasks"]) < 2:
        return sentences
    parts = {one["task"]: -one["deficit_part"]["estimate"] for one in found["tasks"]}
    sentences.append(f"The loss {_where(parts)}.")
    for name, method in report["methods"].items():
        parts = {one["task"]: one["closed_part"][name]["estimate"] for one in found["tasks"]}
        # A recovery that may be chance has no place.
        if _is_positive(method["recovered_share"]):
            sentences.append(f"What {phrases.label(report, name)} closed {_where(parts)}.")
    return sentences


def _is_negative(found: dict) -> bool:
    return found["ci"][1] is not None and found["ci"][1] < 0


def _is_positive(found: dict) -> bool:
    return found["ci"][0] is not None and found["ci"][0] > 0


def _reading_or_computing(formats: dict) -> str:
    answer = {
        (True, True): "The loss lies both in computing and in reading the question",
        (True, False): "A loss was shown in computing, and no further one in reading the question",
        (False, True): "A loss was shown in reading the question, and none in computing",
        (False, False): "The probe is too small to tell reading the question from computing",
    }[_is_negative(formats["symbolic"]), _is_negative(formats["reading"])]
    # The worded formats need the same computing, so it does not explain what they do not lose.
    if _is_positive(formats["reading"]):
        answer = "The loss is greater in the symbolic format than in the worded ones"
    return (
        f"{answer}: the deficit is {difference(formats['symbolic'])} points in the symbolic format "
        f"and {difference(formats['worded'])} in the worded ones, a difference of "
        f"{difference(formats['reading'])}."
    )


def _where(parts: Mapping[str, float]) -> str:
    """By the tasks that went the same way as the whole, so that no share passes 100%."""
    sizes = {task: size for task, size in parts.items() if round(size, 12) > 0}
    total, ranked = sum(sizes.values()), sorted(sizes, key=lambda task: -sizes[task])
    shares = list(accumulate(sizes[task] / total for task in ranked))
    needed = 1 + sum(share < _MOST for share in shares)
    if 2 * needed > len(parts) and round(shares[0], 12) <= 0.5:
        text = "is spread over the tasks"
    else:
        named = ranked[: needed if 2 * needed <= len(parts) else 1]
        which = listed(named) if len(named) <= 4 else f"{len(named):,} of the {len(parts):,} tasks"
        text = f"lies mostly ({percent(shares[len(named) - 1])}) in {which}"
    if against := [task for task, size in parts.items() if round(size, 12) < 0]:
        count = phrases.count(len(against), "task")
        which = listed(against) if len(against) <= 4 else count
        text += f", not counting {which}, which went the other way"
    return text
