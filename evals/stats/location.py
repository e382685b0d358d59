"""Where a deficit lies: in which formats, and in which tasks.

These are descriptions beside the verdict. They say where prompts were lost, and not why.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NotRequired, TypedDict

import numpy as np

from evals.results import Pair
from evals.stats.cells import BothArms
from evals.stats.estimates import item_mean
from evals.stats.shapes import DifferenceJson

SYMBOLIC = "symbolic"

Column = Literal["format", "task"]


class Level(TypedDict):
    """A level is one format or one task, and has just that key."""

    format: NotRequired[str]
    task: NotRequired[str]


class LevelPart(Level):
    """A level's part of a mean over all prompts. The parts of all levels add up to that mean."""

    deficit_part: DifferenceJson
    closed_part: dict[str, DifferenceJson]


class ByWording(TypedDict):
    """The deficit without words and with them. `reading` is the second minus the first."""

    symbolic: DifferenceJson
    worded: DifferenceJson
    reading: DifferenceJson


class Location(TypedDict):
    formats: ByWording | None
    each_format: list[LevelPart]
    tasks: list[LevelPart]


def locate(before: Pair, after: Mapping[str, Sequence[Pair]]) -> Location:
    """Place the deficit, and what each method closed. `after` has a pair for each seed."""
    stage = BothArms([before], before)
    closed = {
        name: BothArms(pairs, before).differences - stage.differences  # [seed, prompt]
        for name, pairs in after.items()
    }

    def part(column: Column, level: str) -> LevelPart:
        is_within = _in_order(before, column) == level  # [prompt]

        def mean(values: np.ndarray) -> DifferenceJson:
            within = np.where(is_within, values, 0)
            return item_mean(within, stage.item_index).difference().to_json()

        named: Level = {"format": level} if column == "format" else {"task": level}
        return {
            **named,
            "deficit_part": mean(stage.differences),
            "closed_part": {name: mean(values) for name, values in closed.items()},
        }

    return {
        "formats": _by_wording(stage, _in_order(before, "format")),
        "each_format": [part("format", level) for level in before.subject.levels("format")],
        "tasks": [part("task", level) for level in before.subject.levels("task")],
    }


def _in_order(pair: Pair, column: Column) -> np.ndarray:
    return pair.subject.column(column)[pair.subject.keys.order]


def _by_wording(stage: BothArms, formats: np.ndarray) -> ByWording | None:
    """Return None unless every item was asked both with words and without."""
    masks = formats == SYMBOLIC, formats != SYMBOLIC
    if any(len(np.unique(stage.item_index[rows])) < stage.gap.items for rows in masks):
        return None
    symbolic, worded = (
        item_mean(stage.differences[:, rows], stage.item_index[rows]) for rows in masks
    )
    return {
        "symbolic": symbolic.difference().to_json(),
        "worded": worded.difference().to_json(),
        "reading": (worded - symbolic).difference().to_json(),
    }
