"""fp32 matrix products by oneDNN, where it beats torch's default. bf16 goes to oneDNN anyway.

torch leaves fp32 to MKL, which does not use AVX-512 on AMD's processors. On Intel's it is as fast
as oneDNN, except for the few rows of a decoding pass: it puts the weight in order for each product.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

# Each new shape costs a kernel, which a smaller matrix does not pay back.
_FEWEST_WEIGHTS = 2**16
# A laid-out weight is a second copy.
_MOST_LAID_OUT = 2**29
# Where MKL is fast, the numbers of rows for which a laid-out weight is faster still.
_FEW_ROWS = range(4, 256)


@cache
def _has_wide_onednn() -> bool:
    is_wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_wide and torch.backends.mkldnn.is_available()


@cache
def has_faster_products() -> bool:
    # Older versions of torch cannot name the processor.
    facts: Any = getattr(torch.cpu, "get_capabilities", dict)()
    return _has_wide_onednn() and facts.get("cpu_name", "").startswith("AMD")


def _suits(weight: torch.Tensor) -> bool:
    is_fp32 = weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    is_large = weight.numel() >= _FEWEST_WEIGHTS
    return is_fp32 and weight.is_cpu and is_large and not torch.compiler.is_compiling()


def _onednn(rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def product(rows: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
    """`rows @ matrix`, without a gradient."""
    if has_faster_products() and _suits(matrix) and len(rows):
        return _onednn(rows, matrix.T, None)
    return rows @ matrix


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        ctx.save_for_backward(rows if weight.requires_grad else None, weight)
        return _onednn(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (rows, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
        flat = gradient.reshape(-1, len(weight))
        return (
            _onednn(gradient, weight.T, None) if needs[0] else None,
            _onednn(flat.T, rows.reshape(len(flat), -1).T, None) if needs[1] else None,
            flat.sum(0) if needs[2] else None,
        )


class _Linear(torch.nn.Linear):
    # While its weight stands still, that weight in oneDNN's own order, once it has been needed.
    laid_out: list[torch.Tensor] | None = None

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not (_suits(self.weight) and self._gains(input.numel() // self.in_features)):
            return super().forward(input)
        if self.laid_out is None or torch.is_grad_enabled():
            return _Product.apply(input, self.weight, self.bias)
        if not self.laid_out:
            self.laid_out.append(torch.ops.mkldnn._reorder_linear_weight(self.weight, 64))
        return _onednn(input, self.laid_out[0], self.bias)

    def _gains(self, rows: int) -> bool:
        if has_faster_products():
            return rows > 0
        return self.laid_out is not None and rows in _FEW_ROWS


def use_faster_products(model: torch.nn.Module) -> None:
    for module in model.modules() if _has_wide_onednn() else ():
        if type(module) is torch.nn.Linear:
            module.__class__ = _Linear


@contextmanager
def weights_laid_out(model: torch.nn.Module) -> Iterator[None]:
    """For many passes without a gradient. With few rows, ordering a weight is most of a product."""
    layers = [module for module in model.modules() if isinstance(module, _Linear)]
    if sum(layer.weight.numel() for layer in layers) <= _MOST_LAID_OUT:
        for layer in layers:
            layer.laid_out = []
    try:
        yield
    finally:
        for layer in layers:
            layer.laid_out = None
