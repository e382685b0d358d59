"""Attention over a `Packing`, plugged into transformers. Other inputs get plain SDPA."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from recovery.models.families import family_of
from recovery.packing.head import capped
from recovery.packing.layout import Packing, Stack, as_tensor

_NAME = "recovery_packed"


def allow_packing(model: Any, gpu_paths: Collection[str] = ()) -> None:
    """Let the model take `Packing.inputs`, if it is of a family that can."""
    if family_of(model.config.model_type).packs:
        AttentionInterface.register(_NAME, attend)
        AttentionMaskInterface.register(_NAME, sdpa_mask)
        model.set_attn_implementation(_NAME)
        model.base_model.gpu_paths = gpu_paths
        model.base_model.register_forward_pre_hook(_hand_on_paths, with_kwargs=True)
        model.base_model.register_forward_hook(_keep_scored, with_kwargs=True)


def takes_packing(model: Any) -> bool:
    return model.config._attn_implementation == _NAME


def _hand_on_paths(backbone: Any, arguments: Any, named: dict[str, Any]) -> None:
    if packing := named.get("packing"):
        packing.gpu_paths = backbone.gpu_paths


def _keep_scored(backbone: Any, arguments: Any, named: dict[str, Any], output: Any) -> Any:
    packing = named.get("packing")
    if packing is not None and packing.scored is not None:
        hidden = output.last_hidden_state
        output.last_hidden_state = hidden.index_select(1, as_tensor(packing.scored, hidden.device))
    return output


def window_of(attention: Any) -> int | None:
    """Qwen has one for each layer, and Mistral one for all."""
    config = attention.config
    shared = config.sliding_window if config.model_type == "mistral" else None
    return vars(attention).get("sliding_window", shared)


def attend(
    layer: Any, *tensors: Any, packing: Packing | None = None, **options: Any
) -> tuple[torch.Tensor, None]:
    if packing is not None:
        return _attend_packed(layer, packing, options, *tensors[:3]), None
    if not options.get("softcap"):
        return sdpa_attention_forward(layer, *tensors, **options)
    query, key, value, visible = tensors
    mask = None if visible is None else _as_bias(visible, query)
    is_causal = mask is None and query.shape[2] > 1
    mixed = _kernel(options)(query, key, value, mask, is_causal=is_causal, enable_gqa=True)
    return mixed.transpose(1, 2).contiguous(), None


def _kernel(options: dict[str, Any]) -> Any:
    shared = {"scale": options.get("scaling"), "dropout_p": options.get("dropout", 0.0)}
    if cap := options.get("softcap"):
        return partial(_capped_attention, cap=cap, **shared)
    return partial(scaled_dot_product_attention, **shared)


def _capped_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None = None,
    *,
    cap: float,
    scale: float,
    dropout_p: float,
    is_causal: bool = False,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """Gemma 2 bounds its scores, which SDPA cannot."""
    if enable_gqa:
        key, value = (t.repeat_interleave(query.shape[1] // t.shape[1], 1) for t in (key, value))
    scores = capped(query @ key.mT * scale, cap)
    if is_causal:
        mask = _as_bias(scores.new_ones(scores.shape[2:], dtype=torch.bool).tril(), scores)
    weights = (scores if mask is None else scores + mask).softmax(-1, dtype=torch.float32)
    return torch.nn.functional.dropout(weights.to(value.dtype), dropout_p) @ value


def _as_bias(visible: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    # Not minus infinity, which some kernels turn into NaN.
    return like.new_zeros(visible.shape).masked_fill_(~visible, torch.finfo(like.dtype).min / 2)


@dataclass(frozen=True)
class _Plan:
    rows: int
    queries: torch.Tensor
    keys: torch.Tensor
    # Added to the scores. None leaves it to the causal kernel.
    mask: torch.Tensor | None


def _attend_packed(
    layer: Any,
    packing: Packing,
    options: dict[str, Any],
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
) -> torch.Tensor:
    query, key, value = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    # Under autocast the rotation leaves queries and keys in fp32.
    query, key = query.to(value.dtype), key.to(value.dtype)
    if packing.memory is not None:
        key = packing.memory.write((layer, "keys"), packing.first, key)
        value = packing.memory.write((layer, "values"), packing.first, value)
    heads, width = query.shape[1:]
    groups, window = heads // key.shape[1], options.get("sliding_window")
    if _suits_varlen(packing, options) and has_varlen_kernel(value):
        return _attend_varlen(packing, options.get("scaling"), query, key, value)
    if window not in packing.prepared:
        stacks, places = packing.stacks()
        plans = [_plan(stack, packing, groups, window, query) for stack in stacks]
        packing.prepared[window] = plans, places.to(query.device)
    plans, places = packing.prepared[window]
    kernel, outputs = _kernel(options), []
    for plan in plans:
        q, k, v = (
            tensor.index_select(0, index).unflatten(0, (plan.rows, -1)).transpose(1, 2)
            for tensor, index in ((query, plan.queries), (key, plan.keys), (value, plan.keys))
        )
        if plan.mask is None:
            mixed = kernel(q, k, v, is_causal=True, enable_gqa=True)
        else:
            # Heads that share keys become more queries, since masked kernels cannot share them.
            q = q.reshape(plan.rows, heads // groups, -1, width)
            mixed = kernel(q, k, v, plan.mask)
            mixed = mixed.reshape(plan.rows, heads, -1, width)
        outputs.append(mixed.transpose(1, 2).flatten(0, 1))
    return (outputs[0] if len(outputs) == 1 else torch.cat(outputs)).index_select(0, places)[None]


def has_varlen_kernel(like: torch.Tensor) -> bool:
    return like.dtype == torch.bfloat16 and not like.is_cpu


def _suits_varlen(packing: Packing, options: dict[str, Any]) -> bool:
    """Rows that share nothing, under plain causal attention."""
    if "varlen_attention" not in packing.gpu_paths or packing.blocks[0].visible is not None:
        return False
    window = options.get("sliding_window")
    is_windowed = window is not None and max(packing.positions) >= window
    return not (is_windowed or options.get("softcap") or options.get("dropout"))


def _attend_varlen(
    packing: Packing,
    scale: float | None,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
) -> torch.Tensor:
    from torch.nn.attention.varlen import varlen_attn

    if "bounds" not in packing.prepared:
        spans = [block.queries for block in packing.blocks]
        bounds = as_tensor([0, *(span.stop for span in spans)], query.device).int()
        packing.prepared["bounds"] = bounds, max(map(len, spans))
    bounds, longest = packing.prepared["bounds"]
    # Older versions of this kernel cannot share keys between heads.
    key, value = (t.repeat_interleave(query.shape[1] // t.shape[1], 1) for t in (key, value))
    mixed: Any = varlen_attn(
        query, key, value, bounds, bounds, longest, longest, scale=scale, window_size=(-1, 0)
    )
    return mixed[None]


def _plan(
    stack: Stack, packing: Packing, groups: int, window: int | None, like: torch.Tensor
) -> _Plan:
    visible, mask = stack.visible, None
    if window is not None and max(packing.positions) >= window:
        gaps = as_tensor(packing.positions)[stack.queries, None] - stack.key_positions[:, None]
        if visible is None:
            visible = torch.ones(gaps.shape, dtype=torch.bool).tril()
        visible = visible & (gaps < window)
        visible[..., 0] |= ~visible.any(-1)
    if visible is not None:
        mask = _as_bias(visible.to(like.device).repeat(1, groups, 1)[:, None], like)
    queries, keys = (index.flatten().to(like.device) for index in (stack.queries, stack.keys))
    return _Plan(len(stack.queries), queries, keys, mask)
