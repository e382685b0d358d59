"""The short form of `doctor`'s checks, before a study's first stage on a GPU."""

import socket
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import get_args

from data_gen.base.errors import StageFailed
from data_gen.base.files import read_json, write_json
from data_gen.base.hashing import hash_value
from recovery.compute import ranks
from recovery.compute.devices import driver_gpus, on_gpu
from recovery.compute.progress import Display
from recovery.graphs.graph import Graph
from recovery.machine.checks import Check, Workload, run_apart
from recovery.machine.measurements import workload
from recovery.models.files import CONFIG, read_config
from recovery.stages.outputs import Outputs, package_versions
from recovery.stages.stage import LOGS, Given
from recovery.training.settings import Compute, GpuPath

FAST_PATH_CHECKS = {"fast probe": "probe", "fast supervised": "supervised", "fast grpo": "grpo"}
GPU_PATH_CHECKS = {path.replace("_", " "): path for path in get_args(GpuPath)}
SHORT_CHECKS = ("gpu", "plain paths", *FAST_PATH_CHECKS, *GPU_PATH_CHECKS, "kernels")


def with_passed_gpu_paths(compute: Compute, checks: Sequence[Check]) -> Compute:
    passed = {check.name for check in checks if check.status == "passed"}
    paths = tuple(path for name, path in GPU_PATH_CHECKS.items() if name in passed)
    return compute.model_copy(update={"gpu_paths": paths})


def check_device(graph: Graph, outputs: Outputs, names: Sequence[str], display: Display) -> None:
    """Take out of the study's recipe every fast path that disagrees with its plain one here."""
    if not any(graph.stages[name].runs_on_device for name in names) or not on_gpu():
        return
    checks = ranks.from_main(_checks(graph, outputs, display) if ranks.is_main() else [])
    compute = with_passed_gpu_paths(graph.recipe.compute, checks)
    for check in (check for check in checks if check.status == "failed"):
        if check.name in FAST_PATH_CHECKS:
            off = (*compute.plain_paths, FAST_PATH_CHECKS[check.name])
            compute = compute.model_copy(update={"plain_paths": off})
        elif check.name == "kernels":
            compute = compute.model_copy(update={"kernels": "eager"})
        elif check.name not in GPU_PATH_CHECKS:
            raise StageFailed(f"the check `{check.name}` failed. {check.detail} {check.remedy}")
        display.say(
            f"`{check.name}` is not used on this GPU, and the plain path is. {check.detail}"
        )
    graph.recipe = graph.recipe.model_copy(update={"compute": compute})


def _checks(graph: Graph, outputs: Outputs, display: Display) -> list[Check]:
    recipe = graph.recipe
    config = recipe.built_architecture or read_config(
        outputs.path(Given(recipe.shaping_model, weights=True)) / CONFIG
    )
    asked: Workload = workload(graph, config)
    machine = [socket.gethostname(), driver_gpus(), package_versions()]
    key = hash_value(
        [
            machine,
            SHORT_CHECKS,
            asked.model_dump(mode="json", include={"config", "compute", "lora", "engine"}),
        ]
    )
    record = outputs.root / LOGS / f"preflight-{key[:12]}.json"
    if record.is_file():
        saved = [Check(**one) for one in read_json(record)]
        # A failure may have been mended since, in a way that the key does not show.
        if all(check.status != "failed" for check in saved):
            return saved
    display.say("checking this GPU against the plain paths")
    with tempfile.TemporaryDirectory() as folder:
        checks = run_apart(SHORT_CHECKS, asked, Path(folder))
        if graph.engines.writing == "vllm":
            checks += run_apart(["vllm"], asked, Path(folder))
    record.parent.mkdir(parents=True, exist_ok=True)
    write_json(record, list(map(asdict, checks)))
    return checks
