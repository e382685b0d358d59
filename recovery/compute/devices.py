"""The one place that decides between the GPU and the CPU."""

import gc
import os
import shutil
import subprocess
import sys
from functools import cache
from typing import Any, Literal

from data_gen.base.errors import InputError

Device = Literal["cpu", "cuda"]


@cache
def device() -> Device:
    """A GPU that is present but unusable is an error: a study would run for months on the CPU."""
    import torch

    if torch.cuda.is_available():
        # With a mask, it gives NaN gradients at some lengths (pytorch#196678), and an H100 tries it
        # first. The other kernels cover every case.
        torch.backends.cuda.enable_cudnn_sdp(False)
        return "cuda"
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not is_hidden and (torch.cuda.device_count() or driver_gpus()):
        if torch.version.cuda is None:
            cause = f"torch {torch.__version__} is a build for the CPU. Install one for CUDA"
        else:
            drivers = {gpu["driver"] for gpu in driver_gpus()}
            cause = (
                f"torch, built for CUDA {torch.version.cuda}, cannot use it"
                f"{f' with driver {min(drivers)}' if drivers else ''}. CUDA 13 needs driver 580 or "
                "later. Update the driver or install a torch for an older CUDA, and check "
                "CUDA_VISIBLE_DEVICES"
            )
        raise InputError(
            f"this machine has a GPU, but {cause}. To run on the CPU all the same, set "
            "CUDA_VISIBLE_DEVICES=-1."
        )
    return "cpu"


def on_gpu() -> bool:
    return device() == "cuda"


def has_bf16_products() -> bool:
    return on_gpu() or cpu_has_bf16_products()


@cache
def cpu_has_bf16_products() -> bool:
    """A CPU without them emulates bf16, several times more slowly than it computes in fp32."""
    import torch

    # The last is Arm's name. Older versions of torch cannot tell.
    names = ("avx512_bf16", "amx_bf16", "bf16")
    facts: Any = getattr(torch.cpu, "get_capabilities", dict)()
    return any(facts.get(name) for name in names)


def cores() -> int:
    """Those that this process may use, which under SLURM are not all of the node's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory_bytes() -> int:
    """All that the device has."""
    import psutil
    import torch

    if on_gpu():
        return torch.cuda.get_device_properties(0).total_memory
    return psutil.virtual_memory().total


@cache
def visible_gpus() -> tuple[str, ...]:
    """Named as CUDA_VISIBLE_DEVICES names them. Counting them does not take any up."""
    import torch

    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return tuple(listed.split(",")[:count] if listed else map(str, range(count)))


def driver_gpus() -> list[dict[str, str]]:
    """The GPUs that the driver grants to this job, whatever torch makes of them."""
    if not (program := shutil.which("nvidia-smi")):
        return []
    query = [program, "--query-gpu=name,driver_version,memory.total", "--format=csv,noheader"]
    try:
        listed = subprocess.run(query, capture_output=True, text=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    rows = [line.rsplit(", ", 2) for line in listed.stdout.splitlines()]
    return [dict(zip(("name", "driver", "memory"), r, strict=True)) for r in rows if len(r) == 3]


def device_in_use() -> str:
    """The name of the GPU that this process has worked on, or else "cpu"."""
    torch = sys.modules.get("torch")
    return torch.cuda.get_device_name() if torch and torch.cuda.is_initialized() else "cpu"


def release_memory() -> None:
    """A trainer lies in reference cycles, so its weights and Adam's state outlive its stage."""
    if not (torch := sys.modules.get("torch")):
        return
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
