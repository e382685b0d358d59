"""Decoding in few operations and on fixed buffers, so that a GPU can replay a pass as one graph.

It repeats the layers of Llama and its kin, on the keys and values that packed passes have kept.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn.functional import rms_norm, scaled_dot_product_attention

from recovery.models.families import family_of
from recovery.packing.attention import window_of
from recovery.packing.layout import Memory, steady
from recovery.packing.tree import Path

# Every row gathers its own keys, so more of them are better served by a packed pass.
_MOST_KEYS = 2**17
# Buffers are made for so many further passes, which covers most answers.
_PASSES_AHEAD = 32


def can_decode(model: Any) -> bool:
    if not family_of(model.config.model_type).decodes:
        return False
    # These rotations change with the length, which a graph cannot follow.
    return model.base_model.rotary_emb.rope_type not in ("dynamic", "longrope")


class Decoder:
    """`rows` is how many paths a pass is expected to have at most."""

    def __init__(self, backbone: Any, memory: Memory, rows: int, longest: int) -> None:
        self.backbone, self.memory, self.rows = backbone, memory, rows
        self._keys = steady(longest + _PASSES_AHEAD)
        self._pass: _Pass | None = None

    @property
    def most_rows(self) -> int:
        return _MOST_KEYS // self._keys

    def advance(self, paths: list[Path], ids: list[int]) -> torch.Tensor:
        """The hidden states of the paths' last nodes, which are consecutive and hold `ids`."""
        first, longest = paths[0][-1], max(map(len, paths))
        if not (self._pass and self._pass.fits(first, len(paths), longest)):
            self._keys, self._pass = steady(longest + _PASSES_AHEAD), None
            rows = steady(max(min(self.rows, self.most_rows), len(paths)))
            self.memory.reserve(first, rows * _PASSES_AHEAD)
            self._pass = _Pass(self.backbone, self.memory, rows, self._keys)
        return self._pass.run(paths, ids)


class _Pass:
    def __init__(self, backbone: Any, memory: Memory, rows: int, keys: int) -> None:
        self.backbone, self.memory, self.rows, self.keys = backbone, memory, rows, keys
        self.tables = dict(memory.tables)
        # For each row its token, position and node, and then its path. One copy brings them all.
        self.inputs = torch.zeros(rows, 3 + keys, dtype=torch.int64, device=backbone.device)
        self.is_warm = False
        self.replay: Callable[[], torch.Tensor] | None = None

    def fits(self, first: int, rows: int, keys: int) -> bool:
        has_room = all(
            table is self.memory.tables[name] and first + self.rows <= table.shape[0]
            for name, table in self.tables.items()
        )
        return has_room and rows <= self.rows and keys <= self.keys

    def run(self, paths: list[Path], ids: list[int]) -> torch.Tensor:
        inputs = np.zeros(self.inputs.shape, dtype=np.int64)
        # A spare row sees the first node, and writes where a later node will.
        inputs[:, 2] = np.arange(self.rows) + paths[0][-1]
        for line, path, token in zip(inputs, paths, ids, strict=False):
            line[0], line[1], line[3 : 3 + len(path)] = token, len(path) - 1, path
        self.inputs.copy_(torch.from_numpy(inputs))
        # The first pass loads the kernels, which cannot happen within a capture.
        if self.is_warm and not self.replay:
            self.replay = captured(self._compute, self.inputs.device)
        self.is_warm = True
        return (self.replay or self._compute)()[: len(paths)]

    def _compute(self) -> torch.Tensor:
        backbone, rows = self.backbone, self.rows
        ids, positions, nodes = self.inputs[:, :3].T.contiguous()
        paths = self.inputs[:, 3:].flatten()
        hidden = backbone.embed_tokens(ids)
        cos, sin = (one[0, :, None] for one in backbone.rotary_emb(hidden, positions[None]))
        width = cos.shape[-1]
        # With these signs, a roll by half is the rotation's swap of halves.
        sin = torch.cat([-sin[..., : width // 2], sin[..., width // 2 :]], -1)
        ages = positions[:, None, None, None] - torch.arange(self.keys, device=ids.device)
        masks: dict[int | None, torch.Tensor] = {}
        for layer in backbone.layers:
            attention = layer.self_attn
            keys, values = self.tables[attention, "keys"], self.tables[attention, "values"]
            window = window_of(attention)
            if window not in masks:
                masks[window] = _mask(ages, window, values)
            query, key, value = _projected(attention, _normed(layer.input_layernorm, hidden), width)
            both = torch.cat([query, key], 1)
            both = torch.addcmul(both * cos, both.roll(width // 2, -1), sin).to(values.dtype)
            query, key = both.split_with_sizes([query.shape[1], key.shape[1]], 1)
            keys.index_copy_(0, nodes, key)
            values.index_copy_(0, nodes, value)
            shape = rows, self.keys, -1, width
            # Heads that share keys become more queries, as in a packed pass.
            mixed = scaled_dot_product_attention(
                query.reshape(rows, key.shape[1], -1, width),
                keys.index_select(0, paths).view(shape).transpose(1, 2),
                values.index_select(0, paths).view(shape).transpose(1, 2),
                masks[window],
                scale=attention.scaling,
            )
            hidden = hidden + attention.o_proj.forward(mixed.reshape(rows, -1))
            hidden = hidden + _fed(layer.mlp, _normed(layer.post_attention_layernorm, hidden))
        return _normed(backbone.norm, hidden)


def captured(
    compute: Callable[[], torch.Tensor], device: torch.device
) -> Callable[[], torch.Tensor]:
    """On a GPU, the same work as one launch. Each call overwrites the last one's result."""
    if device.type != "cuda":
        return compute
    graph = torch.cuda.CUDAGraph()
    # NCCL's watchdog thread may ask the device something meanwhile.
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        result = compute()

    def replay() -> torch.Tensor:
        graph.replay()
        return result

    return replay


def _mask(ages: torch.Tensor, window: int | None, like: torch.Tensor) -> torch.Tensor:
    is_hidden = (ages < 0) | (ages >= window) if window else ages < 0
    return like.new_zeros(ages.shape).masked_fill_(is_hidden, torch.finfo(like.dtype).min / 2)


def _normed(norm: Any, hidden: torch.Tensor) -> torch.Tensor:
    return rms_norm(hidden, hidden.shape[-1:], norm.weight, norm.variance_epsilon)


def _projected(attention: Any, hidden: torch.Tensor, width: int) -> tuple[torch.Tensor, ...]:
    # `forward` keeps a LoRA layer's adapter, and spares the cost of a module's call.
    query, key, value = (
        one.forward(hidden).view(hidden.shape[0], -1, width)
        for one in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    if "q_norm" in attention._modules:
        query, key = attention.q_norm(query), attention.k_norm(key)
    return query, key, value


def _fed(mlp: Any, hidden: torch.Tensor) -> torch.Tensor:
    gate = mlp.act_fn.forward(mlp.gate_proj.forward(hidden))
    return mlp.down_proj.forward(gate * mlp.up_proj.forward(hidden))
