"""Llama's norm, rotation and gate in fewer passes over memory, for a CPU's fp32 activations."""

from functools import cache
from typing import Any

import torch

from recovery.packing.attention import attend, window_of


def fuse_layers(model: Any) -> None:
    for layer in model.base_model.layers:
        parts = [(_Norm, layer.input_layernorm), (_Norm, layer.post_attention_layernorm)]
        gates = [(_FeedForward, layer.mlp)] * (model.config.hidden_act == "silu")
        for own, part in (*parts, *gates, (_Attention, layer.self_attn)):
            part.__class__ = _mixed(own, part.__class__)


@cache
def _mixed(own: type, stock: type) -> type:
    # pickle could not find this class by its name.
    members = {"__reduce__": lambda layer: (_blank, (own, stock), layer.__getstate__())}
    return type(stock.__name__, (own, stock), members)


def _blank(own: type, stock: type) -> Any:
    return object.__new__(_mixed(own, stock))


def _suits(hidden: torch.Tensor) -> bool:
    # The compiler fuses the stock layers by itself.
    return hidden.is_cpu and hidden.dtype == torch.float32 and not torch.compiler.is_compiling()


class _Norm:
    def forward(self: Any, hidden: torch.Tensor) -> torch.Tensor:
        if not _suits(hidden):
            return super().forward(hidden)  # type: ignore[misc]
        return _Normed.apply(hidden, self.weight, self.variance_epsilon)


class _Normed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: torch.Tensor, weight: torch.Tensor, small: float) -> torch.Tensor:
        length = torch.linalg.vector_norm(hidden, dim=-1, keepdim=True)
        factor = length.square_().div_(len(weight)).add_(small).rsqrt_()
        ctx.save_for_backward(hidden, weight, factor)
        return (hidden * factor).mul_(weight)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        """By LayerNorm's fused kernel, with the term for the mean added back."""
        hidden, weight, factor = ctx.saved_tensors
        gradient, mean = gradient.contiguous(), torch.zeros_like(factor)
        wanted = True, ctx.needs_input_grad[1], False
        own, weights, _ = torch.ops.aten.native_layer_norm_backward(
            gradient, hidden, weight.shape, mean, factor, weight, None, wanted
        )
        with torch.autocast("cpu", enabled=False):
            return own.add_(gradient @ weight[:, None] * factor / len(weight)), weights, None


class _FeedForward:
    def forward(self: Any, hidden: torch.Tensor) -> torch.Tensor:
        if torch.is_grad_enabled() or not _suits(hidden):
            return super().forward(hidden)  # type: ignore[misc]
        gate = torch.nn.functional.silu(self.gate_proj(hidden), inplace=True)
        return self.down_proj(gate.mul_(self.up_proj(hidden)))


class _Attention:
    def forward(
        self: Any, hidden_states: torch.Tensor, position_embeddings: Any, **named: Any
    ) -> tuple[torch.Tensor, None]:
        # transformers has two names for its cache, which only the stock layer fills.
        is_cached = any(named.get(name) is not None for name in ("cache", "past_key_values"))
        if is_cached or not _suits(hidden_states):
            return super().forward(  # type: ignore[misc]
                hidden_states=hidden_states, position_embeddings=position_embeddings, **named
            )
        query, key, value = (
            one(hidden_states).unflatten(-1, (-1, self.head_dim))
            for one in (self.q_proj, self.k_proj, self.v_proj)
        )
        if "q_norm" in self._modules:
            query, key = self.q_norm(query), self.k_norm(key)
        cos, sin = (one[:, :, None] for one in position_embeddings)
        heads = _Rotated.apply(query, cos, sin), _Rotated.apply(key, cos, sin), value
        mixed, _ = attend(
            self,
            *(one.transpose(1, 2) for one in heads),
            named.pop("attention_mask"),
            dropout=self.attention_dropout * self.training,
            scaling=self.scaling,
            sliding_window=window_of(self),
            **named,
        )
        return self.o_proj(mixed.flatten(2)), None


class _Rotated(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, heads: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor
    ) -> torch.Tensor:
        ctx.save_for_backward(cos, sin)
        return _turned(heads, cos, sin, 1)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        cos, sin = ctx.saved_tensors
        return _turned(gradient, cos, sin, -1), None, None


def _turned(heads: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, way: int) -> torch.Tensor:
    turned, half = heads * cos, heads.shape[-1] // 2
    turned[..., :half].addcmul_(heads[..., half:], sin[..., :half], value=-way)
    turned[..., half:].addcmul_(heads[..., :half], sin[..., :half], value=way)
    return turned
