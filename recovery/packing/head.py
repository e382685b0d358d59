"""From hidden states to logits, for the families that have the fast paths."""

from typing import Any

import torch


def head_scale(model: Any) -> float:
    """Granite divides its logits."""
    return 1 / (getattr(model.config, "logits_scaling", None) or 1)


def head_cap(model: Any) -> float | None:
    """Gemma bounds them."""
    return getattr(model.config, "final_logit_softcapping", None)


def head_logits(model: Any, hidden: torch.Tensor) -> torch.Tensor:
    """In fp32."""
    logits = model.get_output_embeddings()(hidden).float()
    if (scale := head_scale(model)) != 1:
        logits = logits * scale
    return capped(logits, head_cap(model))


def capped(scores: torch.Tensor, cap: float | None) -> torch.Tensor:
    return (scores / cap).tanh() * cap if cap else scores
