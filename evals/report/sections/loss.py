"""Where the loss lies, and where each method won it back, in words."""

from collections.abc import Mapping

from evals.report import phrases
from evals.report.document import Block, Paragraph, Row, Section, Table
from evals.report.phrases import difference, listed, percent

# The tasks that are named hold at least this much of a loss, or of a recovery.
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
                "The symbolic format has no words to read, so its loss is put down to computing. "
                "What the worded formats lose beyond that, on the same items, is put down to "
                "reading the question.",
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
    for name in report["methods"]:
        parts = {one["task"]: one["closed_part"][name]["estimate"] for one in found["tasks"]}
        if round(sum(parts.values()), 12) > 0:
            sentences.append(f"What {phrases.label(report, name)} closed {_where(parts)}.")
    return sentences


def _is_negative(found: dict) -> bool:
    return found["ci"][1] is not None and found["ci"][1] < 0


def _reading_or_computing(formats: dict) -> str:
    answer = {
        (True, True): "The loss lies both in computing and in reading the question",
        (True, False): "A loss was shown in computing, and no further one in reading the question",
        (False, True): "A loss was shown in reading the question, and none in computing",
        (False, False): "The probe is too small to tell reading the question from computing",
    }[_is_negative(formats["symbolic"]), _is_negative(formats["reading"])]
    return (
        f"{answer}: the deficit is {difference(formats['symbolic'])} points in the symbolic format "
        f"and {difference(formats['worded'])} in the worded ones, a difference of "
        f"{difference(formats['reading'])}."
    )


def _where(parts: Mapping[str, float]) -> str:
    """By the tasks that went the same way as the whole, so that no share passes 100%."""
    sizes = {task: size for task, size in parts.items() if round(size, 12) > 0}
    total, named = sum(sizes.values()), []
    for task in sorted(sizes, key=lambda task: -sizes[task]):
        named.append(task)
        if (share := sum(map(sizes.__getitem__, named)) / total) >= _MOST:
            break
    if 2 * len(named) > len(parts):
        return "is spread over the tasks"
    others = f"{len(named):,} of the {len(parts):,} tasks"
    text = f"lies mostly ({percent(share)}) in {listed(named) if len(named) <= 4 else others}"
    if against := [task for task, size in parts.items() if round(size, 12) < 0]:
        count = phrases.count(len(against), "task")
        which = listed(against) if len(against) <= 4 else count
        text += f", not counting {which}, which went the other way"
    return text
