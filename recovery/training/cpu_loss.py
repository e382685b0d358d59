"""Next-token loss on the CPU, in chunks and with its gradient worked out on the way.

TRL's fused head has a Triton kernel for GPUs. Its fallback computes the logits twice, and passes
over them a dozen times.
"""

from typing import Any

import torch

from recovery.compute.cpu_products import has_faster_products, product
from recovery.packing.head import head_scale

IGNORED = -100
_ROWS = 512


def summed_loss(model: Any, inputs: dict[str, Any]) -> torch.Tensor:
    """For a head without a cap. `inputs` has `labels`, and maybe `shift_labels` and `weights`."""
    named = {k: value for k, value in inputs.items() if not k.endswith(("labels", "weights"))}
    hidden = model.base_model(**named | {"use_cache": False}).last_hidden_state
    targets = inputs.get("shift_labels")
    if targets is None:
        hidden, targets = hidden[:, :-1], inputs["labels"][:, 1:]
    counts = targets != IGNORED
    hidden = hidden[counts] * head_scale(model)
    shares = inputs["weights"][counts] if "weights" in inputs else None
    weight = model.get_output_embeddings().weight
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else weight.dtype
    with torch.autocast("cpu", enabled=False):
        return _HeadLoss.apply(hidden.to(dtype), weight, targets[counts], shares)


class _HeadLoss(torch.autograd.Function):
    """The products are in the hidden states' precision, and all else in fp32."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: torch.Tensor,
        weight: torch.Tensor,
        targets: torch.Tensor,
        shares: torch.Tensor | None,
    ) -> torch.Tensor:
        loss, hidden_gradient = torch.zeros(()), torch.empty_like(hidden)
        weight_gradient = torch.zeros_like(weight) if ctx.needs_input_grad[1] else None
        head = weight.to(hidden.dtype)
        for start in range(0, len(hidden), _ROWS):
            chunk = slice(start, start + _ROWS)
            right = torch.arange(len(targets[chunk])), targets[chunk]
            values = product(hidden[chunk], head.T).float()
            logprobs = torch.log_softmax(values, -1, out=values)[right]
            loss -= (logprobs if shares is None else logprobs * shares[chunk]).sum()
            values.exp_()[right] -= 1
            if shares is not None:
                values *= shares[chunk, None]
            values = values.to(head.dtype)
            hidden_gradient[chunk] = product(values, head)
            if weight_gradient is not None and head is weight and not has_faster_products():
                weight_gradient.addmm_(values.T, hidden[chunk])
            elif weight_gradient is not None:
                weight_gradient += product(values.T, hidden[chunk])
        ctx.gradients = hidden_gradient, weight_gradient
        return loss

    @staticmethod
    def backward(ctx: Any, scale: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        gradients = ctx.gradients
        del ctx.gradients
        return *(None if one is None else one.mul_(scale) for one in gradients), None, None
