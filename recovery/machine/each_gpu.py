"""The check that every visible GPU computes, and has the recipe's precision."""

import torch

from recovery.machine.outcomes import Failed, Finding
from recovery.machine.small_runs import SmallRuns

_SIDE = 64
# bf16 came with this major version of CUDA's compute capability.
_BF16_CAPABILITY = 8
_REMEDY = "Free it or hide it with CUDA_VISIBLE_DEVICES, or install a torch that supports it."


def check(runs: SmallRuns) -> Finding:
    count, needs_bf16 = torch.cuda.device_count(), runs.precision == "bf16"
    for index in range(count):
        name = f"GPU {index} ({torch.cuda.get_device_name(index)})"
        try:
            ones = torch.ones(_SIDE, _SIDE, device=f"cuda:{index}")
            total = float((ones @ ones).sum())
        except RuntimeError as error:
            raise Failed(f"{name} cannot compute: {error!s:.400}", _REMEDY) from error
        if total != _SIDE**3:
            raise Failed(f"{name} gives a wrong product.", _REMEDY)
        if needs_bf16 and torch.cuda.get_device_capability(index)[0] < _BF16_CAPABILITY:
            raise Failed(f"{name} has no bf16.", "Set compute.precision to fp32.")
    return f"All {count} GPU(s) compute."
