"""Where a deficit lies: in reading a worded question or in computing, and in which tasks.

These are descriptions beside the verdict. The symbolic format has no sentence, so a loss there is
put down to computing, and whatever more the worded formats lose on the same items to reading.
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
    formats, tasks = (
        before.subject.column(name)[before.subject.keys.order] for name in ("format", "task")
    )

    def part(values: np.ndarray, task: str) -> dict[str, Any]:
        """The task's part of a mean over all prompts. The parts add up to that mean."""
        return item_mean(values * (tasks == task), stage.item_index).difference().to_json()

    return {
        "formats": _by_wording(stage, formats),
        "tasks": [
            {
                "task": task,
                "deficit_part": part(stage.differences, task),
                "closed_part": {name: part(values, task) for name, values in closed.items()},
            }
            for task in before.subject.levels("task")
        ],
    }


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
