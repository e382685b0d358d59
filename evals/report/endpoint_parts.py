"""A study's endpoint for each of its files or tasks, whose scores may be of any kind."""

from collections.abc import Sequence
from typing import Any

from evals.arms import ARMS
from evals.report.side_by_side import described
from evals.run_folder.reader import RunFolder
from evals.run_folder.schema import ModelEntry
from evals.stats import scores


def endpoint_parts(run: RunFolder, name: str, methods: Sequence[str]) -> list[dict[str, Any]]:
    stages: dict[str | None, list[dict[str, ModelEntry]]] = {None: [run.arms("before")]}
    stages |= {m: [run.arms("after", method=m, seed=s) for s in run.seeds(m)] for m in methods}
    names = {
        model.endpoints[name]
        for seeds in stages.values()
        for arms in seeds
        for model in arms.values()
    }
    rows = {stage: run.stages[stage].records() for stage in names}
    first = rows[run.model("before", arm="subject").endpoints[name]]
    if len(scores.parts(first)) < 2 and scores.is_accuracy(*rows.values()):
        return []

    def outcome(part: str, seeds: list[dict[str, ModelEntry]]) -> dict[str, Any]:
        subject, comparator = (
            [scores.only(rows[arms[arm].endpoints[name]], part) for arms in seeds] for arm in ARMS
        )
        gap = scores.difference(subject, comparator)
        levels = {"subject": scores.mean(subject), "comparator": scores.mean(comparator)}
        return levels | {"estimate": gap.value, "ci": scores.interval(gap)}

    return [
        described(name, part, [scores.only(one, part) for one in rows.values()])
        | {"before": outcome(part, stages[None])}
        | {"methods": {method: outcome(part, stages[method]) for method in methods}}
        for part in scores.parts(first)
    ]
