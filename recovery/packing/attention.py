"""Attention over a `Packing`, plugged into transformers. Other inputs get plain SDPA.

Plain attention lets a token see all that stand before it in its row. Here it sees only its own
sequence. For each stack of blocks, the queries and keys are gathered from the row into a batch for
torch's usual kernel, and the results are put back in the row's order. So no kernel of our own is
needed, and autograd gives the gradient.
"""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from recovery.models.families import family_of
from recovery.packing.head import capped
from recovery.packing.layout import KernelCall, Packing, Plan, RowBounds, Stack, as_tensor
from recovery.packing.scored_tokens import compute_only_scored

_NAME = "recovery_packed"
# The variable-length kernel is causal with this window: all to the left, and nothing to the right.
_CAUSAL_WINDOW = (-1, 0)

# A kernel is called as `scaled_dot_product_attention` is.
Kernel = Callable[..., torch.Tensor]


def allow_packing(model: Any, gpu_paths: Collection[str] = ()) -> None:
    """Let the model take `Packing.inputs`, if it is of a family that can."""
    if family_of(model.config.model_type).packs:
        AttentionInterface.register(_NAME, attend)
        AttentionMaskInterface.register(_NAME, sdpa_mask)
        model.set_attn_implementation(_NAME)
        model.base_model.gpu_paths = gpu_paths
        model.base_model.register_forward_pre_hook(_hand_on_paths, with_kwargs=True)
        compute_only_scored(model.base_model)


def takes_packing(model: Any) -> bool:
    """Tell whether the model is on the fast paths."""
    return model.config._attn_implementation == _NAME


def _hand_on_paths(backbone: Any, arguments: Any, named: dict[str, Any]) -> None:
    if packing := named.get("packing"):
        packing.gpu_paths = backbone.gpu_paths


def window_of(attention: Any) -> int | None:
    """Return a layer's sliding window. Qwen has one for each layer, and Mistral one for all."""
    config = attention.config
    shared = config.sliding_window if config.model_type == "mistral" else None
    return vars(attention).get("sliding_window", shared)


def as_bias(is_hidden: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """Return a mask to add to the scores, with the precision and the device of `like`."""
    # Some kernels would turn minus infinity into NaN.
    return like.new_zeros(is_hidden.shape).masked_fill_(is_hidden, torch.finfo(like.dtype).min / 2)


def attend(
    layer: Any,
    query: torch.Tensor,  # [rows, heads, queries, head width]
    key: torch.Tensor,  # [rows, key heads, keys, head width]
    value: torch.Tensor,  # [rows, key heads, keys, head width]
    visible: torch.Tensor | None,  # [rows, 1, queries, keys]
    *,
    packing: Packing | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:  # [rows, queries, heads, head width]
    """Attend as transformers asks a layer to. The None stands for the attention weights."""
    if packing is not None:
        return _attend_packed(layer, packing, options, query, key, value), None
    if not options.get("softcap"):
        return sdpa_attention_forward(layer, query, key, value, visible, **options)
    mask = None if visible is None else as_bias(~visible, query)
    is_causal = mask is None and query.shape[2] > 1
    mixed = _kernel(options)(query, key, value, mask, is_causal=is_causal, enable_gqa=True)
    return mixed.transpose(1, 2).contiguous(), None


def _kernel(options: dict[str, Any]) -> Kernel:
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
    """Attend with a bound on the scores, which Gemma 2 has and SDPA cannot apply."""
    if enable_gqa:
        key, value = _for_every_head(key, query), _for_every_head(value, query)
    scores = capped(query @ key.mT * scale, cap)  # [rows, heads, queries, keys]
    if is_causal:
        visible = scores.new_ones(scores.shape[2:], dtype=torch.bool).tril()
        mask = as_bias(~visible, scores)
    if mask is not None:
        scores = scores + mask
    weights = scores.softmax(-1, dtype=torch.float32)
    return torch.nn.functional.dropout(weights.to(value.dtype), dropout_p) @ value


def _for_every_head(shared: torch.Tensor, query: torch.Tensor) -> torch.Tensor:
    """Repeat keys or values for the heads that share them. The heads are the second axis."""
    return shared.repeat_interleave(query.shape[1] // shared.shape[1], 1)


def _attend_packed(
    layer: Any,
    packing: Packing,
    options: dict[str, Any],
    query: torch.Tensor,  # [1, heads, tokens, head width]
    key: torch.Tensor,  # [1, key heads, tokens, head width]
    value: torch.Tensor,  # [1, key heads, tokens, head width]
) -> torch.Tensor:  # [1, tokens, heads, head width]
    # From here on the tokens come first, so that one index gathers them.
    query, key, value = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    # Under autocast the rotation leaves queries and keys in fp32.
    query, key = query.to(value.dtype), key.to(value.dtype)
    if packing.memory is not None:
        key = packing.memory.write((layer, "keys"), packing.first, key)
        value = packing.memory.write((layer, "values"), packing.first, value)
    if _suits_varlen(packing, options) and has_varlen_kernel(value):
        return _attend_varlen(packing, options.get("scaling"), query, key, value)
    window = options.get("sliding_window")
    if window not in packing.plans:
        sharing_heads = query.shape[1] // key.shape[1]
        packing.plans[window] = _plan(packing, window, sharing_heads, query)
    plan, kernel = packing.plans[window], _kernel(options)
    outputs = [_attend_stack(kernel, call, query, key, value) for call in plan.calls]
    padded = outputs[0] if len(outputs) == 1 else torch.cat(outputs)
    return padded.index_select(0, plan.places)[None]


def _attend_stack(
    kernel: Kernel,
    call: KernelCall,
    query: torch.Tensor,  # [tokens, heads, head width]
    key: torch.Tensor,  # [tokens so far, key heads, head width]
    value: torch.Tensor,  # [tokens so far, key heads, head width]
) -> torch.Tensor:  # [blocks × queries, heads, head width]
    heads, head_width = query.shape[1:]
    key_heads = key.shape[1]
    query = _gathered(query, call.queries, call.blocks)  # [blocks, heads, queries, head width]
    key = _gathered(key, call.keys, call.blocks)  # [blocks, key heads, keys, head width]
    value = _gathered(value, call.keys, call.blocks)
    if call.mask is None:
        mixed = kernel(query, key, value, is_causal=True, enable_gqa=True)
    else:
        # Heads that share keys become more queries, since masked kernels cannot share them.
        query = query.reshape(call.blocks, key_heads, -1, head_width)
        mixed = kernel(query, key, value, call.mask).reshape(call.blocks, heads, -1, head_width)
    return mixed.transpose(1, 2).flatten(0, 1)


def _gathered(tokens: torch.Tensor, index: torch.Tensor, blocks: int) -> torch.Tensor:
    return tokens.index_select(0, index).unflatten(0, (blocks, -1)).transpose(1, 2)


def _plan(packing: Packing, window: int | None, sharing_heads: int, like: torch.Tensor) -> Plan:
    stacks, places = packing.stacks()
    calls = []
    for stack in stacks:
        visible, mask = _visible(stack, packing, window), None
        if visible is not None:
            mask = as_bias(~visible.to(like.device).repeat(1, sharing_heads, 1)[:, None], like)
        queries, keys = (index.flatten().to(like.device) for index in (stack.queries, stack.keys))
        calls.append(KernelCall(len(stack.queries), queries, keys, mask))
    return Plan(calls, places.to(like.device))


def _visible(stack: Stack, packing: Packing, window: int | None) -> torch.Tensor | None:
    """Return what each query sees within the window, or None where that is plainly causal."""
    if window is None or not _outgrows(packing, window):
        return stack.visible
    query_positions = as_tensor(packing.positions)[stack.queries]  # [blocks, queries]
    distances = query_positions[..., None] - stack.key_positions[:, None]  # [blocks, queries, keys]
    visible = stack.visible
    if visible is None:
        visible = torch.ones(distances.shape, dtype=torch.bool).tril()
    visible = visible & (distances < window)
    # The window may have taken the one key that a padded query was left to see.
    visible[..., 0] |= ~visible.any(-1)
    return visible


def _outgrows(packing: Packing, window: int) -> bool:
    return max(packing.positions) >= window


def has_varlen_kernel(like: torch.Tensor) -> bool:
    """Tell whether torch's variable-length kernel takes this precision on this device."""
    return like.dtype == torch.bfloat16 and not like.is_cpu


def _suits_varlen(packing: Packing, options: dict[str, Any]) -> bool:
    """The kernel takes only sequences that share nothing, under plain causal attention."""
    if "varlen_attention" not in packing.gpu_paths or packing.blocks[0].visible is not None:
        return False
    window = options.get("sliding_window")
    is_windowed = window is not None and _outgrows(packing, window)
    return not (is_windowed or options.get("softcap") or options.get("dropout"))


def _attend_varlen(
    packing: Packing,
    scale: float | None,
    query: torch.Tensor,  # [tokens, heads, head width]
    key: torch.Tensor,  # [tokens, key heads, head width]
    value: torch.Tensor,  # [tokens, key heads, head width]
) -> torch.Tensor:  # [1, tokens, heads, head width]
    from torch.nn.attention.varlen import varlen_attn

    if packing.row_bounds is None:
        spans = [block.queries for block in packing.blocks]
        offsets = as_tensor([0, *(span.stop for span in spans)], query.device).int()
        packing.row_bounds = RowBounds(offsets, max(map(len, spans)))
    offsets, longest = packing.row_bounds.offsets, packing.row_bounds.longest
    # Older versions of this kernel cannot share keys between heads.
    key, value = _for_every_head(key, query), _for_every_head(value, query)
    mixed: Any = varlen_attn(
        query,
        key,
        value,
        offsets,
        offsets,
        longest,
        longest,
        scale=scale,
        window_size=_CAUSAL_WINDOW,
    )
    return mixed[None]
