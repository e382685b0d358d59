"""Linear layers whose weights do not train, with LoRA's low-rank terms beside them.

A large model's frozen weight stays in the precision that it was stored in. Where the products are
in fp32, it is widened, that is converted to fp32, for each product. That halves the model's memory.

The low-rank terms are added within the product, before its result is rounded. Added to a bf16
result, as PEFT does, a term under half a rounding step would be lost.
"""

from typing import Any

import torch
from peft.tuners import lora
from torch.nn.functional import linear

from recovery.compute.cpu_products import product

# A widened block of this many weights stays in a CPU's cache until it has been used.
_WIDENED_AT_ONCE = 2**20
# A narrower block would make the product itself slow.
_FEWEST_COLUMNS = 512


class FrozenLinear(torch.nn.Linear):
    """It computes `x @ weight.T + bias + x @ down.T @ up.T`, and gives the weight no gradient."""

    # The adapters that earlier stages trained stand side by side in these. `up` has their scales.
    down: torch.Tensor | None  # [summed rank, in]
    up: torch.Tensor | None  # [out, summed rank]

    def add_term(self, down: torch.Tensor, up: torch.Tensor) -> None:
        self.down = down if self.down is None else torch.cat([self.down, down])
        self.up = up if self.up is None else torch.cat([self.up, up], dim=1)

    def forward(
        self,
        input: torch.Tensor,  # [..., in]
        term: torch.Tensor | None = None,  # [..., out]
    ) -> torch.Tensor:  # [..., out]
        """Apply the layer, and add the `term` of an adapter that is being trained."""
        device = input.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        rows = input.flatten(0, -2).to(dtype or input.dtype)  # [rows, in]
        added = self._added(rows, term)  # [rows, out] or [out]
        if rows.dtype == torch.float32:
            result = _WideProduct.apply(rows, self.weight)
            if added is not None:
                result.add_(added)
        elif added is None:
            result = linear(rows, self.weight)
        else:
            result = torch.addmm(added, rows, self.weight.T)
        return result.unflatten(0, input.shape[:-1])

    def _added(self, rows: torch.Tensor, term: torch.Tensor | None) -> torch.Tensor | None:
        """Sum the trained term, the finished ones and the bias, as far as the layer has them."""
        added = None if term is None else term.flatten(0, -2)
        if self.down is not None and self.up is not None:
            low = linear(rows, self.down.to(rows.dtype))  # [rows, summed rank]
            up = self.up.to(rows.dtype).T
            added = low @ up if added is None else torch.addmm(added, low, up)
        if self.bias is not None:
            added = self.bias if added is None else added + self.bias
        return added


class _WideProduct(torch.autograd.Function):
    """It widens the weight again for the backward pass, where autograd would have kept it."""

    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(weight)
        return _wide_product(rows, weight.T)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        (weight,) = ctx.saved_tensors  # [out, in]
        return _wide_product(gradient.contiguous(), weight), None


def _wide_product(
    rows: torch.Tensor,  # [rows, in]
    matrix: torch.Tensor,  # [in, out]
) -> torch.Tensor:  # [rows, out]
    """Multiply in fp32. A CPU widens a large matrix some columns at a time."""
    columns = max(_FEWEST_COLUMNS, _WIDENED_AT_ONCE // len(matrix))
    if matrix.dtype == rows.dtype or not matrix.is_cpu or columns >= matrix.shape[1]:
        return product(rows, matrix.float())
    return torch.cat([product(rows, block.float()) for block in matrix.split(columns, 1)], 1)


class _TrainedTerm(lora.Linear):
    """Unlike PEFT's own layer, it hands its term to the frozen layer, which adds it."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.disable_adapters:
            return self.base_layer(x)
        (name,) = self.active_adapters
        low = self.lora_A[name](x) * self.scaling[name]  # [..., rank]
        return self.base_layer(x, self.lora_B[name](low))


def freeze_layers(model: Any) -> list[FrozenLinear]:
    """Freeze the model, and make every linear layer but the head a `FrozenLinear`."""
    model.requires_grad_(False)
    head, frozen = model.get_output_embeddings(), []
    for module in model.modules():
        if isinstance(module, torch.nn.Linear) and module is not head:
            # Changing the class leaves the weights and their names in place.
            module.__class__ = FrozenLinear
            for name in ("down", "up"):
                module.register_buffer(name, None, persistent=False)
            frozen.append(module)
    return frozen  # type: ignore[return-value]


def fuse_terms(model: Any) -> None:
    """Let PEFT's layers hand their terms to the frozen layers that they wrap."""
    for module in model.modules():
        if type(module) is lora.Linear and isinstance(module.base_layer, FrozenLinear):
            module.__class__ = _TrainedTerm
