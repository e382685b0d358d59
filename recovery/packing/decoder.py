"""Decoding in few operations and on fixed buffers, so that a GPU can replay a pass as one graph.

A packed pass has new shapes each time, and a GPU spends most of a short one waiting for Python. A
CUDA graph spares that, but only for the same operations on the same memory. So this module repeats
the layers of Llama and its kin for a fixed number of rows and keys, and masks what is spare. It
reads and writes the keys and values that packed passes keep, so the two can take turns.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.nn.functional import rms_norm, scaled_dot_product_attention

from recovery.compute.devices import LAST_GRAPHS
from recovery.models.families import family_of
from recovery.packing.attention import as_bias, window_of
from recovery.packing.layout import Memory, steady
from recovery.packing.tree import Path

# Every row gathers its own keys, so more of them are better served by a packed pass.
_MOST_KEYS = 2**17
# Buffers are made for so many further passes, which covers most answers.
_PASSES_AHEAD = 32
# A row's inputs stand in these columns of one table, so that one copy brings them to the device.
# The path fills all the columns from its own on.
_TOKEN, _POSITION, _NODE, _PATH = range(4)
# A capture cannot use or free cached memory, so this share of the GPU should be free.
_LEAST_FREE = 0.1


def can_decode(model: Any) -> bool:
    """Tell whether the model has the layers that are repeated here, and a fixed rotation."""
    if not family_of(model.config.model_type).decodes:
        return False
    # These rotations change with the length, which a graph cannot follow.
    return model.base_model.rotary_emb.rope_type not in ("dynamic", "longrope")


class Decoder:
    """It computes one new node for each path, and makes larger buffers when it outgrows its own."""

    def __init__(self, backbone: Any, memory: Memory, rows: int, longest: int) -> None:
        """Expect at most so many `rows` in a pass, and at first no path beyond the `longest`."""
        self.backbone, self.memory, self.rows = backbone, memory, rows
        self._keys = steady(longest + _PASSES_AHEAD)
        self._pass: _Pass | None = None

    @property
    def most_rows(self) -> int:
        """More paths than this should take a packed pass."""
        return _MOST_KEYS // self._keys

    def advance(self, paths: list[Path], ids: list[int]) -> torch.Tensor:  # [paths, width]
        """Return the states of the paths' last nodes, which are consecutive and hold `ids`."""
        first, longest = paths[0][-1], max(map(len, paths))
        if not (self._pass and self._pass.fits(first, len(paths), longest)):
            # The old graph's memory is freed before more is taken.
            self._pass = None
            self._keys = steady(longest + _PASSES_AHEAD)
            expected_rows = min(self.rows, self.most_rows)
            rows = steady(max(expected_rows, len(paths)))
            self.memory.reserve(first, rows * _PASSES_AHEAD)
            self._pass = _Pass(self.backbone, self.memory, rows, self._keys)
        return self._pass.run(paths, ids)


class _Pass:
    """A pass of so many rows with so many keys each. It is captured when it runs a second time."""

    def __init__(self, backbone: Any, memory: Memory, rows: int, keys: int) -> None:
        self.backbone, self.memory, self.rows, self.keys = backbone, memory, rows, keys
        # A graph is bound to these very tables, which the memory replaces as it grows.
        self.tables = dict(memory.tables)
        self.inputs = torch.zeros(rows, _PATH + keys, dtype=torch.int64, device=backbone.device)
        self.is_warm = False
        self.replay: Callable[[], torch.Tensor] | None = None

    def fits(self, first: int, rows: int, keys: int) -> bool:
        has_room = all(
            table is self.memory.tables[name] and first + self.rows <= table.shape[0]
            for name, table in self.tables.items()
        )
        return has_room and rows <= self.rows and keys <= self.keys

    def run(self, paths: list[Path], ids: list[int]) -> torch.Tensor:  # [paths, width]
        inputs = np.zeros(self.inputs.shape, dtype=np.int64)
        # A spare row sees the first node, and writes where a later node will.
        inputs[:, _NODE] = np.arange(self.rows) + paths[0][-1]
        for line, path, token in zip(inputs, paths, ids, strict=False):
            line[_TOKEN] = token
            line[_POSITION] = len(path) - 1
            line[_PATH : _PATH + len(path)] = path
        self.inputs.copy_(torch.from_numpy(inputs))
        # The first pass loads the kernels, which cannot happen within a capture.
        if self.is_warm and not self.replay:
            self.replay = captured(self._compute, self.inputs.device)
        self.is_warm = True
        hidden = self.replay() if self.replay else self._compute()  # [rows, width]
        return hidden[: len(paths)]

    def _compute(self) -> torch.Tensor:  # [rows, width]
        backbone, rows = self.backbone, self.rows
        ids, positions, nodes = self.inputs[:, :_PATH].T.contiguous()  # [rows] each
        paths = self.inputs[:, _PATH:].flatten()  # [rows × keys]
        hidden = backbone.embed_tokens(ids)  # [rows, width]
        cos, sin = _rotation(backbone, hidden, positions)  # [rows, 1, head width] each
        head_width = cos.shape[-1]
        gathered = rows, self.keys, -1, head_width
        key_positions = torch.arange(self.keys, device=ids.device)
        distances = positions[:, None, None, None] - key_positions  # [rows, 1, 1, keys]
        masks: dict[int | None, torch.Tensor] = {}
        for layer in backbone.layers:
            attention = layer.self_attn
            keys = self.tables[attention, "keys"]  # [nodes, key heads, head width]
            values = self.tables[attention, "values"]
            window = window_of(attention)
            if window not in masks:
                masks[window] = _mask(distances, window, values)
            normed = _normed(layer.input_layernorm, hidden)
            query, key, value = _projected(attention, normed, head_width)
            query, key = _rotated(query, key, cos, sin, values.dtype)
            keys.index_copy_(0, nodes, key)
            values.index_copy_(0, nodes, value)
            # Heads that share keys become more queries, as in a packed pass.
            mixed = scaled_dot_product_attention(
                query.reshape(rows, key.shape[1], -1, head_width),
                keys.index_select(0, paths).view(gathered).transpose(1, 2),
                values.index_select(0, paths).view(gathered).transpose(1, 2),
                masks[window],
                scale=attention.scaling,
            )  # [rows, key heads, heads that share a key, head width]
            hidden = hidden + attention.o_proj.forward(mixed.reshape(rows, -1))
            normed = _normed(layer.post_attention_layernorm, hidden)
            hidden = hidden + _feed_forward(layer.mlp, normed)
        return _normed(backbone.norm, hidden)


def captured(
    compute: Callable[[], torch.Tensor], device: torch.device
) -> Callable[[], torch.Tensor]:
    """Return the same work as one launch on a GPU. Each call overwrites the last one's result."""
    if device.type != "cuda":
        return compute
    # `torch.cuda.graph` always empties the allocator's cache, and GRPO captures in every update.
    graph, last = torch.cuda.CUDAGraph(), LAST_GRAPHS.get(device)
    torch.cuda.synchronize(device)
    free, total = torch.cuda.mem_get_info(device)
    if last is None or free < _LEAST_FREE * total:
        torch.cuda.empty_cache()
    with torch.cuda.stream(_capturing_stream(device)):
        # NCCL's watchdog thread may ask the device something meanwhile.
        graph.capture_begin(pool=last.pool() if last else None, capture_error_mode="thread_local")
        try:
            result = compute()
        finally:
            graph.capture_end()
    LAST_GRAPHS[device] = graph

    def replay() -> torch.Tensor:
        graph.replay()
        return result

    return replay


@cache
def _capturing_stream(device: torch.device) -> torch.cuda.Stream:
    """The allocator hands freed memory only to the stream that took it, so there is just one."""
    return torch.cuda.Stream(device)


def _mask(distances: torch.Tensor, window: int | None, like: torch.Tensor) -> torch.Tensor:
    """Hide the spare keys after a path's end, and those that have left the window."""
    is_hidden = distances < 0
    if window:
        is_hidden = is_hidden | (distances >= window)
    return as_bias(is_hidden, like)


def _rotation(
    backbone: Any, hidden: torch.Tensor, positions: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the cosines and the sines, of which the first half is negated for `_rotated`."""
    cos, sin = (one[0, :, None] for one in backbone.rotary_emb(hidden, positions[None]))
    half = cos.shape[-1] // 2
    return cos, torch.cat([-sin[..., :half], sin[..., half:]], -1)


def _rotated(
    query: torch.Tensor,  # [rows, heads, head width]
    key: torch.Tensor,  # [rows, key heads, head width]
    cos: torch.Tensor,
    signed_sin: torch.Tensor,
    dtype: torch.dtype,
) -> tuple[torch.Tensor, ...]:
    """Rotate both at once. With the sign in the sines, a roll is all that swaps the halves."""
    both = torch.cat([query, key], 1)
    both = torch.addcmul(both * cos, both.roll(both.shape[-1] // 2, -1), signed_sin).to(dtype)
    return both.split_with_sizes([query.shape[1], key.shape[1]], 1)


def _normed(norm: Any, hidden: torch.Tensor) -> torch.Tensor:
    return rms_norm(hidden, hidden.shape[-1:], norm.weight, norm.variance_epsilon)


def _projected(attention: Any, hidden: torch.Tensor, head_width: int) -> tuple[torch.Tensor, ...]:
    """Return the query, the key and the value, each as [rows, its heads, head width]."""
    # `forward` keeps a LoRA layer's adapter, and spares the cost of a module's call.
    query, key, value = (
        projection.forward(hidden).view(hidden.shape[0], -1, head_width)
        for projection in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    if "q_norm" in attention._modules:
        query, key = attention.q_norm(query), attention.k_norm(key)
    return query, key, value


def _feed_forward(mlp: Any, hidden: torch.Tensor) -> torch.Tensor:
    gate = mlp.act_fn.forward(mlp.gate_proj.forward(hidden))
    return mlp.down_proj.forward(gate * mlp.up_proj.forward(hidden))
