"""Llama's norm, rotation and gate in fewer passes over memory, for a CPU's fp32 activations.

The stock layers make a new tensor at each small operation, and autograd keeps most of them. These
compute the same formulas in place, with gradients worked out by hand, so results differ only by
rounding. Each is mixed into the stock class, which still serves any input that does not suit it.
"""

from functools import cache
from typing import Any

import torch

from recovery.packing.attention import attend, window_of


def fuse_layers(model: Any) -> None:
    """Give the model's layers the forward passes of this module. Their weights stay."""
    for layer in model.base_model.layers:
        _mix_in(_Norm, layer.input_layernorm)
        _mix_in(_Norm, layer.post_attention_layernorm)
        _mix_in(_Attention, layer.self_attn)
        if model.config.hidden_act == "silu":
            _mix_in(_FeedForward, layer.mlp)


def _mix_in(own: type, module: Any) -> None:
    module.__class__ = _mixed_class(own, module.__class__)


@cache
def _mixed_class(own: type, stock: type) -> type:
    def reduce(module: Any) -> tuple[Any, ...]:
        # pickle could not find this class by its name, so it is told how to make it again.
        return _blank_module, (own, stock), module.__getstate__()

    return type(stock.__name__, (own, stock), {"__reduce__": reduce})


def _blank_module(own: type, stock: type) -> Any:
    return object.__new__(_mixed_class(own, stock))


def _suits(hidden: torch.Tensor) -> bool:
    # The compiler fuses the stock layers by itself.
    return hidden.is_cpu and hidden.dtype == torch.float32 and not torch.compiler.is_compiling()


class _Norm:
    def forward(self: Any, hidden: torch.Tensor) -> torch.Tensor:
        if not _suits(hidden):
            return super().forward(hidden)  # type: ignore[misc]
        return _RmsNorm.apply(hidden, self.weight, self.variance_epsilon)


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: torch.Tensor,  # [..., width]
        weight: torch.Tensor,  # [width]
        epsilon: float,
    ) -> torch.Tensor:
        length = torch.linalg.vector_norm(hidden, dim=-1, keepdim=True)  # [..., 1]
        factor = length.square_().div_(len(weight)).add_(epsilon).rsqrt_()
        ctx.save_for_backward(hidden, weight, factor)
        return (hidden * factor).mul_(weight)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        """Borrow LayerNorm's fused kernel, which is this norm's but for subtracting a mean."""
        hidden, weight, factor = ctx.saved_tensors
        gradient, mean = gradient.contiguous(), torch.zeros_like(factor)
        # The kernel has gradients for the input, the weight and a bias.
        wanted = True, ctx.needs_input_grad[1], False
        hidden_gradient, weight_gradient, _ = torch.ops.aten.native_layer_norm_backward(
            gradient, hidden, weight.shape, mean, factor, weight, None, wanted
        )
        with torch.autocast("cpu", enabled=False):
            # The kernel has taken this off, for a mean that was never subtracted.
            mean_term = gradient @ weight[:, None] * factor / len(weight)  # [..., 1]
            return hidden_gradient.add_(mean_term), weight_gradient, None


class _FeedForward:
    def forward(self: Any, hidden: torch.Tensor) -> torch.Tensor:
        # A backward pass would need the values that are overwritten here.
        if torch.is_grad_enabled() or not _suits(hidden):
            return super().forward(hidden)  # type: ignore[misc]
        gate = torch.nn.functional.silu(self.gate_proj(hidden), inplace=True)
        return self.down_proj(gate.mul_(self.up_proj(hidden)))


class _Attention:
    def forward(
        self: Any,
        hidden_states: torch.Tensor,  # [rows, tokens, width]
        position_embeddings: tuple[torch.Tensor, torch.Tensor],  # [rows, tokens, head width] each
        **named: Any,
    ) -> tuple[torch.Tensor, None]:
        # transformers has two names for its cache, which only the stock layer fills.
        is_cached = any(named.get(name) is not None for name in ("cache", "past_key_values"))
        if is_cached or not _suits(hidden_states):
            return super().forward(  # type: ignore[misc]
                hidden_states=hidden_states, position_embeddings=position_embeddings, **named
            )
        query, key, value = (
            projection(hidden_states).unflatten(-1, (-1, self.head_dim))
            for projection in (self.q_proj, self.k_proj, self.v_proj)
        )  # [rows, tokens, heads or key heads, head width]
        if "q_norm" in self._modules:
            query, key = self.q_norm(query), self.k_norm(key)
        cos, sin = (one[:, :, None] for one in position_embeddings)  # [rows, tokens, 1, head width]
        query, key = _Rotation.apply(query, cos, sin), _Rotation.apply(key, cos, sin)
        mixed, _ = attend(
            self,
            query.transpose(1, 2),
            key.transpose(1, 2),
            value.transpose(1, 2),
            named.pop("attention_mask"),
            dropout=self.attention_dropout if self.training else 0.0,
            scaling=self.scaling,
            sliding_window=window_of(self),
            **named,
        )  # [rows, tokens, heads, head width]
        return self.o_proj(mixed.flatten(2)), None


class _Rotation(torch.autograd.Function):
    """This is the rotary embedding. Its gradient is the same rotation in the other direction."""

    @staticmethod
    def forward(
        ctx: Any, heads: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor
    ) -> torch.Tensor:
        ctx.save_for_backward(cos, sin)
        return _rotated(heads, cos, sin, direction=1)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        cos, sin = ctx.saved_tensors
        return _rotated(gradient, cos, sin, direction=-1), None, None


def _rotated(
    heads: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, direction: int
) -> torch.Tensor:
    """Turn each pair of a number in a head's first half and its counterpart in the second."""
    half = heads.shape[-1] // 2
    rotated = heads * cos
    rotated[..., :half].addcmul_(heads[..., half:], sin[..., :half], value=-direction)
    rotated[..., half:].addcmul_(heads[..., :half], sin[..., :half], value=direction)
    return rotated
