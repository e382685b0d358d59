"""Next-token loss on the CPU, in chunks and with its gradient worked out on the way.

The plain way keeps the logits of every token until the backward pass. TRL's fused head avoids that
with a Triton kernel for GPUs, but its fallback computes the logits twice, and passes over them a
dozen times. Here a chunk's logits become their own gradient in place, and are then dropped.
"""

from typing import Any

import torch

from recovery.compute.cpu_products import has_faster_products, product
from recovery.packing.head import head_scale

# transformers leaves a token with this label out of the loss.
IGNORED = -100
_CHUNK_TOKENS = 512
_FOR_THE_LOSS = ("labels", "shift_labels", "weights")


def summed_loss(model: Any, inputs: dict[str, Any]) -> torch.Tensor:
    """Return the loss summed over the predicted tokens. The head must have no cap and no bias.

    `inputs` are those of a forward pass, as `rows.packed` or `rows.padded` gives them.
    """
    for_the_pass = {name: value for name, value in inputs.items() if name not in _FOR_THE_LOSS}
    output = model.base_model(**for_the_pass | {"use_cache": False})
    hidden, targets = output.last_hidden_state, inputs.get("shift_labels")
    if targets is None:
        hidden, targets = hidden[:, :-1], inputs["labels"][:, 1:]
    is_predicted = targets != IGNORED  # [rows, places]
    hidden = hidden[is_predicted] * head_scale(model)  # [tokens, width]
    loss_weights = inputs["weights"][is_predicted] if "weights" in inputs else None
    head = model.get_output_embeddings().weight
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else head.dtype
    with torch.autocast("cpu", enabled=False):
        return _HeadLoss.apply(hidden.to(dtype), head, targets[is_predicted], loss_weights)


class _HeadLoss(torch.autograd.Function):
    """The products are in the hidden states' precision, and all else in fp32."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: torch.Tensor,  # [tokens, width]
        master: torch.Tensor,  # [vocabulary, width]
        targets: torch.Tensor,  # [tokens]
        loss_weights: torch.Tensor | None,  # [tokens]
    ) -> torch.Tensor:
        loss = torch.zeros(())
        hidden_gradient = torch.empty_like(hidden)
        head_gradient = torch.zeros_like(master) if ctx.needs_input_grad[1] else None
        head = master.to(hidden.dtype)
        # Only torch's own product can add to the sum in place, and only within one precision.
        adds_in_place = head is master and not has_faster_products()
        for start in range(0, len(hidden), _CHUNK_TOKENS):
            chunk = slice(start, start + _CHUNK_TOKENS)
            chunk_loss, logit_gradient = _loss_and_gradient(
                product(hidden[chunk], head.T).float(),
                targets[chunk],
                None if loss_weights is None else loss_weights[chunk],
            )
            loss += chunk_loss
            logit_gradient = logit_gradient.to(head.dtype)  # [chunk, vocabulary]
            hidden_gradient[chunk] = product(logit_gradient, head)
            if head_gradient is None:
                continue
            if adds_in_place:
                head_gradient.addmm_(logit_gradient.T, hidden[chunk])
            else:
                head_gradient += product(logit_gradient.T, hidden[chunk])
        ctx.gradients = hidden_gradient, head_gradient
        return loss

    @staticmethod
    def backward(ctx: Any, scale: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        hidden_gradient, head_gradient = ctx.gradients
        # Autograd can take a gradient over without a copy only if nothing else holds it.
        del ctx.gradients
        if head_gradient is not None:
            head_gradient.mul_(scale)
        return hidden_gradient.mul_(scale), head_gradient, None, None


def _loss_and_gradient(
    logits: torch.Tensor,  # [tokens, vocabulary]
    targets: torch.Tensor,  # [tokens]
    loss_weights: torch.Tensor | None,  # [tokens]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the summed loss and its gradient at the logits, which it overwrites."""
    right = torch.arange(len(targets)), targets
    logprobs = torch.log_softmax(logits, -1, out=logits)
    losses = -logprobs[right]
    # The gradient is each token's probability, less one for the right token.
    gradient = logprobs.exp_()
    gradient[right] -= 1
    if loss_weights is not None:
        losses *= loss_weights
        gradient *= loss_weights[:, None]
    return losses.sum(), gradient
