"""Where a deficit lies: in which formats, and in which tasks.

These are descriptions beside the verdict. They say where prompts were lost, and not why.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from evals.results import Pair
from evals.stats.cells import BothArms
from evals.stats.estimates import Estimate, item_mean

SYMBOLIC = "symbolic"


def locate(before: Pair, after: Mapping[str, Sequence[Pair]]) -> dict[str, Any]:
    """`after` has each method's pairs, one a seed."""
    stage = BothArms([before], before)
    closed = {
        name: BothArms(pairs, before).differences - stage.differences
        for name, pairs in after.items()
    }

    def parts(column: str) -> list[dict[str, Any]]:
        """Each level's part of a mean over all prompts. The parts add up to that mean."""
        levels = _in_order(before, column)

        def part(values: np.ndarray, level: str) -> dict[str, Any]:
            within = np.where(levels == level, values, 0)
            return item_mean(within, stage.item_index).difference().to_json()

        return [
            {
                column: level,
                "deficit_part": part(stage.differences, level),
                "closed_part": {name: part(values, level) for name, values in closed.items()},
            }
            for level in before.subject.levels(column)
        ]

    return {
        "formats": _by_wording(stage, _in_order(before, "format")),
        "each_format": parts("format"),
        "tasks": parts("task"),
    }


def _in_order(pair: Pair, column: str) -> np.ndarray:
    return pair.subject.column(column)[pair.subject.keys.order]


def _by_wording(stage: BothArms, formats: np.ndarray) -> dict[str, Any] | None:
    """None unless every item was asked both with words and without."""
    is_symbolic = formats == SYMBOLIC
    parts = {"symbolic": is_symbolic, "worded": ~is_symbolic}
    if any(len(np.unique(stage.item_index[rows])) < stage.gap.items for rows in parts.values()):
        return None
    gaps: dict[str, Estimate] = {
        name: item_mean(stage.differences[:, rows], stage.item_index[rows])
        for name, rows in parts.items()
    }
    gaps["reading"] = gaps["worded"] - gaps["symbolic"]
    return {name: gap.difference().to_json() for name, gap in gaps.items()}
