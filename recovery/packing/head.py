"""From hidden states to logits, for the families that have the fast paths.

The fast paths call the head themselves, on the few tokens that need it. So they must repeat what a
family's own forward pass does to the logits afterwards.
"""

from typing import Any

import torch


def head_scale(model: Any) -> float:
    """Return the factor on the logits. It is 1 except for Granite."""
    return 1 / (getattr(model.config, "logits_scaling", None) or 1)


def head_cap(model: Any) -> float | None:
    """Return the bound on the logits. Only Gemma has one."""
    return getattr(model.config, "final_logit_softcapping", None)


def head_logits(
    model: Any,
    hidden: torch.Tensor,  # [tokens, width]
) -> torch.Tensor:  # [tokens, vocabulary]
    """Return the next-token logits in fp32."""
    logits = model.get_output_embeddings()(hidden).float()
    if (scale := head_scale(model)) != 1:
        logits = logits * scale
    return capped(logits, head_cap(model))


def capped(scores: torch.Tensor, cap: float | None) -> torch.Tensor:
    """Bend the scores smoothly into the range from `-cap` to `cap`, if there is one."""
    return (scores / cap).tanh() * cap if cap else scores
