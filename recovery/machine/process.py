"""The process that `run_apart` starts: FOLDER CHECK..., with one line of results a check."""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

from recovery.compute import ranks
from recovery.compute.devices import release_memory
from recovery.machine import fast_paths, parts, speeds
from recovery.machine.checks import RESULTS, WORKLOAD, Finding, Workload, attempt
from recovery.machine.small_runs import SmallRuns

CHECKS: dict[str, Callable[[SmallRuns], Finding]] = {
    "gpu": parts.gpu,
    "plain paths": fast_paths.plain,
    "fast probe": fast_paths.probe,
    "fast supervised": fast_paths.supervised,
    "fast grpo": fast_paths.grpo,
    "steady shapes": fast_paths.steady_shapes,
    "varlen attention": fast_paths.varlen_attention,
    "static decoding": fast_paths.static_decoding,
    "kernels": fast_paths.kernels,
    "two ranks": parts.two_ranks,
    "vllm": parts.vllm,
    **{f"speed of {kind}": partial(speeds.measure, kind=kind) for kind in speeds.WORK},
}


def main(folder: Path, names: list[str]) -> None:
    runs = SmallRuns(Workload.model_validate_json((folder / WORKLOAD).read_bytes()), folder)
    for name in names:
        found = attempt(name, partial(CHECKS[name], runs))
        release_memory()
        if ranks.is_main():
            with (folder / RESULTS).open("a", encoding="utf-8") as file:
                file.write(json.dumps(asdict(found)) + "\n")
        if found.status == "failed" and ranks.world_size() > 1:
            # The other ranks would wait for this one.
            sys.exit(found.detail)
