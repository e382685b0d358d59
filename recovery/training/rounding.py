"""Keeping small updates and gradient sums from being rounded away in bf16.

Updates add up in fp32 master weights, but passes and the saved model use their bf16 values. A
master that starts exactly on a bf16 value must move half a bf16 step before anything changes, and
at a rate of 1e-6 few ever do. So each master starts at a random place among the numbers that round
to its value. The model is then the same as before, but an update of a tenth of a step moves a tenth
of the weights by a whole one. That is stochastic rounding, which keeps every update in expectation.
Unlike its usual form, it draws once for a run and not at each update, so it needs no own optimiser.
"""

from collections.abc import Sequence
from typing import Any

import torch

from recovery.compute import ranks
from recovery.training.run import derive_seed

# bf16 is the upper half of an fp32's bits.
_LOWER_BITS, _HALF_A_STEP = 0xFFFF, 0x8000
_WEIGHTS_AT_ONCE = 2**24


def spread_masters(trainer: Any, seed: int) -> None:
    """Spread a trainer's master weights. Call it once the optimiser exists, before any update."""
    if trainer.is_deepspeed_enabled:
        spread(_sharded_masters(trainer.deepspeed.optimizer), derive_seed(seed, ranks.rank()))
    else:
        # Ranks that each hold all the weights must draw alike.
        spread([weight for weight in trainer.model.parameters() if weight.requires_grad], seed)


def spread(masters: Sequence[torch.Tensor], seed: int) -> None:
    """Move each fp32 weight that is on a bf16 value to a random one that rounds to that value."""
    generator = torch.Generator().manual_seed(derive_seed(seed, "rounding"))
    for master in masters:
        for part in master.detach().view(-1).split(_WEIGHTS_AT_ONCE):
            bits = part.view(torch.int32)
            offsets = torch.randint(1 - _HALF_A_STEP, _HALF_A_STEP, part.shape, generator=generator)
            # The bits of a zero or an infinity have neighbours that are no numbers.
            is_rounded = (bits & _LOWER_BITS == 0) & (part != 0) & part.isfinite()
            bits += offsets.to(bits) * is_rounded


def _sharded_masters(optimiser: Any) -> list[torch.Tensor]:
    # These are the names in ZeRO-3, in ZeRO-1 and ZeRO-2, and in DeepSpeed's own bf16 optimiser.
    names = (
        "fp32_partitioned_groups_flat",
        "single_partition_of_fp32_groups",
        "fp32_groups_flat_partition",
    )
    return next(getattr(optimiser, name) for name in names if hasattr(optimiser, name))


def sum_gradients_in_fp32(trainer: Any) -> None:
    """Keep DeepSpeed from summing gradients in bf16, over an update's passes and over the ranks."""
    plugin = trainer.accelerator.state.deepspeed_plugin
    if plugin and plugin.zero_stage:
        plugin.deepspeed_config.setdefault("data_types", {}).setdefault("grad_accum_dtype", "fp32")
        plugin.deepspeed_config.setdefault("communication_data_type", "fp32")
