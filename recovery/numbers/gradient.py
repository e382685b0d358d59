"""One update's gradient, over as many passes as its rows need."""

import math
from collections.abc import Sequence

import torch

from data_gen.base.errors import StageFailed
from recovery.numbers.encodings.interface import Row
from recovery.numbers.model import Loops, NumberModel, in_passes


def add_gradient(
    model: NumberModel,
    rows: Sequence[Row],
    micro_batch_tokens: int,
    *,
    weights: Sequence[float] | None = None,
    loops: Loops | None = None,
    bf16: bool = False,
) -> float:
    """Add the gradient of the mean loss over the completions' tokens, and return that loss.

    `weights` scales each row's part of it.
    """
    count, total = sum(row.completion_tokens for row in rows), 0.0
    for lot in in_passes(rows, micro_batch_tokens):
        # With the cache, a loop without a gradient would leave its casts to the next loop.
        with torch.autocast(model.backbone.device.type, torch.bfloat16, bf16, cache_enabled=False):
            losses = model.costs([rows[index] for index in lot], loops).losses  # [lot]
        if weights is not None:
            losses = losses * losses.new_tensor([weights[index] for index in lot])
        loss = losses.sum() / count
        loss.backward()
        total += loss.item()
    if not math.isfinite(total):
        raise StageFailed("the loss is not finite. Try a lower learning rate.")
    return total
