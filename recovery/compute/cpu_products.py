"""fp32 matrix products by oneDNN, where it beats torch's default. bf16 goes to oneDNN anyway.

torch leaves fp32 to MKL, which does not use AVX-512 on AMD's processors. On Intel's it is as fast
as oneDNN, except for the few rows of a decoding pass: it puts the weight in order for each product.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from recovery.compute.devices import cpu_capabilities

# Each new shape costs a kernel, which a smaller matrix does not pay back.
_FEWEST_WEIGHTS = 2**16
# A weight that is laid out in oneDNN's own order is a second copy, so only a small model gets them.
_MOST_LAID_OUT = 2**29
# Where MKL is fast, a laid-out weight is faster still for these numbers of rows.
_FEW_ROWS = range(4, 256)
# oneDNN chooses a weight's order for products with about this many rows.
_USUAL_ROWS = 64


@cache
def _has_wide_onednn() -> bool:
    is_wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_wide and torch.backends.mkldnn.is_available()


@cache
def has_faster_products() -> bool:
    """Tell whether oneDNN beats MKL on this processor, however many rows a product has."""
    return _has_wide_onednn() and cpu_capabilities().get("cpu_name", "").startswith("AMD")


def _suits_onednn(weight: torch.Tensor) -> bool:
    is_fp32 = weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    is_large = weight.numel() >= _FEWEST_WEIGHTS
    return is_fp32 and weight.is_cpu and is_large and not torch.compiler.is_compiling()


def _onednn_linear(
    rows: torch.Tensor,  # [..., in]
    weight: torch.Tensor,  # [out, in]
    bias: torch.Tensor | None = None,  # [out]
) -> torch.Tensor:  # [..., out]
    # The last three arguments say that no activation follows the product.
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def product(
    rows: torch.Tensor,  # [rows, in]
    matrix: torch.Tensor,  # [in, out]
) -> torch.Tensor:  # [rows, out]
    """Return `rows @ matrix` by the faster library. No gradient may be asked of the result."""
    if has_faster_products() and _suits_onednn(matrix) and len(rows):
        return _onednn_linear(rows, matrix.T)
    return rows @ matrix


class _OnednnProduct(torch.autograd.Function):
    """oneDNN's operator has no gradient of its own, so this gives it that of a linear layer."""

    @staticmethod
    def forward(
        ctx: Any, rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        # Only the weight's gradient needs the rows.
        ctx.save_for_backward(rows if weight.requires_grad else None, weight)
        return _onednn_linear(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        rows, weight = ctx.saved_tensors  # [..., in], [out, in]
        needs_rows, needs_weight, needs_bias = ctx.needs_input_grad
        flat = gradient.reshape(-1, len(weight))  # [rows, out]
        return (
            _onednn_linear(gradient, weight.T) if needs_rows else None,
            _onednn_linear(flat.T, rows.reshape(len(flat), -1).T) if needs_weight else None,
            flat.sum(0) if needs_bias else None,
        )


class _OnednnLinear(torch.nn.Linear):
    # The weight stands still within `weights_laid_out`, and is laid out there at its first use.
    stands_still = False
    laid_out: torch.Tensor | None = None

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not (_suits_onednn(self.weight) and self._is_faster(input.numel() // self.in_features)):
            return super().forward(input)
        if not self.stands_still or torch.is_grad_enabled():
            return _OnednnProduct.apply(input, self.weight, self.bias)
        if self.laid_out is None:
            self.laid_out = torch.ops.mkldnn._reorder_linear_weight(self.weight, _USUAL_ROWS)
        return _onednn_linear(input, self.laid_out, self.bias)

    def _is_faster(self, rows: int) -> bool:
        if has_faster_products():
            return rows > 0
        return self.stands_still and rows in _FEW_ROWS


def use_faster_products(model: torch.nn.Module) -> None:
    """Let the model's linear layers use oneDNN where that is faster. Their weights stay."""
    if not _has_wide_onednn():
        return
    for module in model.modules():
        if type(module) is torch.nn.Linear:
            module.__class__ = _OnednnLinear


@contextmanager
def weights_laid_out(model: torch.nn.Module) -> Iterator[None]:
    """Keep the weights in oneDNN's order while this lasts. They must not change meanwhile.

    It serves decoding, where a pass has so few rows that ordering a weight is most of a product.
    """
    layers = [module for module in model.modules() if isinstance(module, _OnednnLinear)]
    has_room = sum(layer.weight.numel() for layer in layers) <= _MOST_LAID_OUT
    for layer in layers:
        layer.stands_still = has_room
    try:
        yield
    finally:
        for layer in layers:
            layer.stands_still, layer.laid_out = False, None
