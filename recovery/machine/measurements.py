"""The speeds that `doctor` measured, as doctor.json keeps them for `plan`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict

from data_gen.base.files import read_json
from data_gen.base.format_version import refuse_newer
from data_gen.base.hashing import hash_value
from recovery.graphs.graph import Graph
from recovery.machine.checks import CHECKS
from recovery.machine.estimates import Measured
from recovery.machine.outcomes import Check
from recovery.machine.workload import Workload

DOCTOR_FILE = "doctor.json"

_STEP_SIZES = {"problems_per_step", "shots", "group_size"}
# The speeds depend on these parts of a workload, and on the model.
_SPEED_KEYS: dict[str, Any] = {
    "engine": True,
    "lora": True,
    "pretraining_lora": True,
    "sequence_length": True,
    "problems": True,
    "compute": {
        "precision",
        "micro_batch_tokens",
        "kernels",
        "activation_checkpointing",
        "plain_paths",
        "gpu_paths",
    },
    "probe": {"shots", "fixed_shots"},
    "sft": _STEP_SIZES,
    "grpo": _STEP_SIZES,
}


class Speeds(TypedDict):
    """The entry `measured` of doctor.json."""

    # This hash keeps a changed recipe from inheriting the speeds.
    settings: str
    device: str
    # Each kind of work has its tokens_per_second and its peak_bytes.
    work: dict[str, dict[str, float]]


def speeds_among(checks: Sequence[Check], graph: Graph, device: str) -> Speeds:
    work: dict[str, dict[str, float]] = {}
    for check in checks:
        if (kind := CHECKS[check.name].measures) and check.figures:
            work[kind] = check.figures
    return {"settings": _settings_hash(graph), "device": device, "work": work}


def read_measured(root: Path, graph: Graph) -> Measured:
    """Return the speeds in the run folder `root`, if they were measured for these settings."""
    path = root / DOCTOR_FILE
    saved = read_json(path) if path.is_file() else None
    refuse_newer(saved, path)
    speeds: Speeds | None = saved.get("measured") if isinstance(saved, dict) else None
    if not speeds or speeds.get("settings") != _settings_hash(graph):
        return Measured()
    return Measured(speeds["device"], speeds["work"])


def _settings_hash(graph: Graph) -> str:
    model = graph.recipe.built_architecture or graph.recipe.shaping_model
    settings = Workload.of(graph, config={}).model_dump(mode="json", include=_SPEED_KEYS)
    return hash_value([model, settings])
