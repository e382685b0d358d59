"""The one place that decides between the GPU and the CPU."""

import gc
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal

from data_gen.base.errors import InputError

Device = Literal["cpu", "cuda"]

SMALL_MODEL_BYTES = 2**30
# Each device's last CUDA graph is kept during a stage, so that the next can take over its memory.
LAST_GRAPHS: dict[Any, Any] = {}


@cache
def device() -> Device:
    """Return where models run.

    A GPU that is present but unusable is an error, since a study would run for months on the CPU.
    """
    import torch

    if torch.cuda.is_available():
        # With a mask, cuDNN's attention gives NaN gradients at some lengths (pytorch#196678), and
        # an H100 tries it first. The other kernels cover every case.
        torch.backends.cuda.enable_cudnn_sdp(False)
        return "cuda"
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not is_hidden and (torch.cuda.device_count() or driver_gpus()):
        raise InputError(
            f"this machine has a GPU, but {_why_unusable()}. To run on the CPU all the same, set "
            "CUDA_VISIBLE_DEVICES=-1."
        )
    return "cpu"


def _why_unusable() -> str:
    import torch

    if torch.version.cuda is None:
        return f"torch {torch.__version__} is a build for the CPU. Install one for CUDA"
    drivers = [gpu["driver"] for gpu in driver_gpus()]
    with_driver = f" with driver {min(drivers)}" if drivers else ""
    return (
        f"torch, built for CUDA {torch.version.cuda}, cannot use it{with_driver}. CUDA 13 needs "
        "driver 580 or later. Update the driver or install a torch for an older CUDA, and check "
        "CUDA_VISIBLE_DEVICES"
    )


def on_gpu() -> bool:
    return device() == "cuda"


def has_bf16_products() -> bool:
    return on_gpu() or cpu_has_bf16_products()


@cache
def cpu_has_bf16_products() -> bool:
    """Tell whether the CPU multiplies in bf16. Emulating that is far slower than fp32."""
    capabilities = cpu_capabilities()
    # The last of these names is Arm's.
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def cpu_capabilities() -> Mapping[str, Any]:
    """Return the processor's name and instructions. Older versions of torch can tell neither."""
    import torch

    return torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}


def cores() -> int:
    """Count the cores that this process may use, which under SLURM are not all of the node's."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def gpu_memory_bytes() -> int:
    """Return the size of a GPU's memory, whether it is free or not."""
    import torch

    return torch.cuda.get_device_properties(0).total_memory


def host_memory_bytes() -> int:
    """Return the size of the host's memory, or the lower limit of a container or a SLURM job."""
    import psutil

    return min([psutil.virtual_memory().total, *group_limits(Path("/"))])


def group_limits(root: Path) -> Iterator[int]:
    """Yield the memory limit of each control group that holds this process, of version 2 or 1."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                with suppress(OSError, ValueError):
                    yield int((root / "sys/fs/cgroup" / controllers / folder / name).read_text())


@cache
def visible_gpus() -> tuple[str, ...]:
    """List the GPUs as CUDA_VISIBLE_DEVICES names them, without taking any of them up."""
    import torch

    count = torch.cuda.device_count()
    if listed := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return tuple(listed.split(",")[:count])
    return tuple(str(number) for number in range(count))


def driver_gpus() -> list[dict[str, str]]:
    """List the GPUs that the driver grants to this job, whatever torch makes of them.

    Each has a `name`, a `driver` and a `memory`, in the words of nvidia-smi.
    """
    if not (program := shutil.which("nvidia-smi")):
        return []
    query = [program, "--query-gpu=name,driver_version,memory.total", "--format=csv,noheader"]
    try:
        listed = subprocess.run(query, capture_output=True, text=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    rows = [line.rsplit(", ", 2) for line in listed.stdout.splitlines()]
    return [{"name": row[0], "driver": row[1], "memory": row[2]} for row in rows if len(row) == 3]


def device_in_use() -> str:
    """Return the name of the GPU that this process has worked on, or else "cpu"."""
    torch = sys.modules.get("torch")
    return torch.cuda.get_device_name() if torch and torch.cuda.is_initialized() else "cpu"


def release_memory() -> None:
    """Free what a finished stage has left.

    A trainer lies in reference cycles, so its weights and Adam's state would outlive its stage.
    """
    if not (torch := sys.modules.get("torch")):
        return
    LAST_GRAPHS.clear()
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def widens_once(stored_bytes: int) -> bool:
    """Tell whether frozen weights of this size are held in fp32, where the products are in fp32.

    A small model has the room, and widening it for each product takes a sixth of a GRPO step.
    """
    return stored_bytes < SMALL_MODEL_BYTES
