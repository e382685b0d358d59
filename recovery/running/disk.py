"""The disk that a study takes, at its peak and at its end, by arithmetic on the model's shape."""

from collections.abc import Sequence
from typing import Literal

from recovery.graphs.graph import Graph
from recovery.machine import hardware
from recovery.machine.estimates import Estimator
from recovery.running.launcher import MOST_UNPROBED_MODELS
from recovery.running.weights import foundations
from recovery.stages.stage import Stage


def disk_needs(
    graph: Graph, pending: Sequence[Stage], estimator: Estimator, keep: Literal["all", "needed"]
) -> dict[str, int] | None:
    """What the pending stages add. None where the model's shape is not known."""
    if estimator.shape is None:
        return None
    compute = graph.recipe.compute
    sizes = {stage.name: estimator.disk_bytes(stage) or 0 for stage in pending}
    pretraining = [stage for stage in pending if stage.work == "pretrain"]
    short = [stage for stage in pending if stage.work in ("sft", "grpo")]
    processes = hardware.all_processes(compute)
    if keep == "all":
        # Two checkpoints and a third being written, or one for each stage that a signal stops.
        resume = max(map(estimator.resume_bytes, (*pretraining, *short)), default=0)
        return {
            "peak_bytes": sum(sizes.values()) + max(3, min(processes, len(short))) * resume,
            "end_bytes": sum(sizes.values()),
        }
    model = max((sizes[stage.name] // stage.models for stage in short), default=0)
    text = sum(sizes[stage.name] for stage in pending if not stage.models)
    start = text + sum(sizes.get(name, 0) for name in foundations(graph.stages))
    # The best subject of each cure is kept.
    short_names = {stage.name for stage in short}
    cures = {one.method for one in graph.models if one.training in short_names}
    end = start + len(cures) * model
    has_rescue = any(name.startswith("rescue.") for name in graph.stages)
    resume = max(map(estimator.resume_bytes, pretraining), default=0)
    largest = max((stage.models for stage in short), default=0)
    unprobed = min(processes * largest, max(MOST_UNPROBED_MODELS, largest)) * model
    peaks = [
        end + unprobed,
        # One checkpoint, and the next being written. Recovery pretraining comes last.
        (end if has_rescue else start) + 2 * resume,
    ]
    return {"peak_bytes": max(peaks), "end_bytes": end}
