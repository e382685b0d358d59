"""How many processes a stage gets, and what their launch needs."""

import importlib.util
from pathlib import Path

from data_gen.base.errors import InputError, missing_extra
from data_gen.base.files import refuse_edited_copy, user_path
from data_gen.base.yaml_files import read_yaml
from recovery.compute.compilers import check_compiler
from recovery.compute.devices import on_gpu, visible_gpus
from recovery.recipe.loader import shipped_recipes
from recovery.recipe.shipped import RECIPES
from recovery.stages.stage import Stage
from recovery.training.settings import Compute


def is_for_gpus(compute: Compute) -> bool:
    """A bf16 recipe is meant for GPUs, even when it is planned on a machine without any."""
    return bool(visible_gpus()) or compute.precision == "bf16"


def all_processes(compute: Compute) -> int:
    """Return how many processes a run may keep busy at once."""
    return compute.processes or len(visible_gpus()) or 1


def stage_processes(stage: Stage, compute: Compute) -> int:
    """Return how many ranks share this stage."""
    if stage.work == "pretrain":
        return all_processes(compute)
    if stage.spreads:
        return min(compute.posttraining_processes, all_processes(compute))
    return 1


def accelerate_config(compute: Compute) -> Path:
    """Find the file that compute.accelerate_config names: a shipped one, or the user's own."""
    shipped = shipped_recipes(RECIPES / "accelerate")
    path = shipped.get(compute.accelerate_config, user_path(compute.accelerate_config))
    if not path.is_file():
        raise InputError(
            f"compute.accelerate_config is {compute.accelerate_config!r}. Name an accelerate "
            f"config file or one of: {', '.join(sorted(shipped))}."
        )
    if compute.accelerate_config in shipped:
        refuse_edited_copy(Path(path.name), path, "accelerate config")
    return path


def zero_stage(compute: Compute) -> int | None:
    """Return DeepSpeed's ZeRO stage, or None if the accelerate config does not use DeepSpeed."""
    config = read_yaml(accelerate_config(compute))
    if config.get("distributed_type") != "DEEPSPEED":
        return None
    return config.get("deepspeed_config", {}).get("zero_stage", 2)


def compilers_needed(compute: Compute, uses_deepspeed: bool) -> dict[str, str]:
    """Return each language that training would compile, with what needs it."""
    if on_gpu():
        if importlib.util.find_spec("triton") is None:
            return {}
        return {"C": "training on a GPU, where TRL's loss is a Triton kernel,"}
    if compute.kernels == "compile":
        return {"C++": "compute.kernels: compile"}
    return {"C++": "DeepSpeed on the CPU"} if uses_deepspeed else {}


def check_launch(stage: Stage, compute: Compute) -> None:
    """Refuse a stage that lacks the GPUs, the packages or the compiler to be launched."""
    if 0 < len(visible_gpus()) < all_processes(compute):
        raise InputError(
            f"compute.processes is {compute.processes}, but {len(visible_gpus())} GPUs are visible"
        )
    processes = stage_processes(stage, compute)
    uses_deepspeed = zero_stage(compute) is not None and processes > 1
    if uses_deepspeed and importlib.util.find_spec("deepspeed") is None:
        raise missing_extra(
            f"training on {processes} processes (compute.processes) needs DeepSpeed", "deepspeed"
        )
    for language, needed_by in compilers_needed(compute, uses_deepspeed).items():
        check_compiler(language, needed_by)
    stage.check_ranks(processes)
