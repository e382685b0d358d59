"""A safetensors checkpoint, copied with new vocabulary tables and without building the model."""

import json
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import torch
from safetensors import safe_open

from data_gen.errors import InputError
from data_gen.files import PathText
from recovery.arms.transplant.inputs import check_family
from recovery.model_folders import files

_FLOATS = {torch.float64: "F64", torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"}
# Small enough to stay in the processor's cache between reading and writing.
_COPY_BYTES = 2**18

# From a table's name and old rows to its new rows.
Rebuild = Callable[[str, torch.Tensor], torch.Tensor]


class Checkpoint:
    """A folder that has passed `contents.check_model`."""

    def __init__(self, folder: Path) -> None:
        check_family(folder, folder)
        self.folder = folder
        self.config = files.read_config(folder / files.CONFIG)
        self.shards = files.tensor_shards(folder)
        names = (*files.EMBEDDINGS, files.HEAD, files.HEAD_BIAS)
        self.tables = [name for name in names if name in self.shards]
        self.tied = files.is_tied(self.config)
        self.rows = self._count_rows()

    def _count_rows(self) -> int:
        counts = set()
        for name in self.tables:
            with safe_open(self.shards[name], framework="pt") as tensors:
                table = tensors.get_slice(name)
                if table.get_dtype() not in _FLOATS.values():
                    raise InputError(
                        f"{self.shards[name]} stores {name} as {table.get_dtype()}. "
                        "Transplant the unquantized model."
                    )
                counts.add(table.get_shape()[0])
        if len(counts) > 1:
            raise InputError(
                f"{self.folder}: the embeddings and the head have {sorted(counts)} rows, which "
                "must be equal. Save the whole model again."
            )
        return counts.pop()

    def check_rows(self, ids: int, name: PathText) -> None:
        if ids > self.rows:
            raise InputError(
                f"{name} has {self.rows} embedding rows, but its tokenizer has {ids} "
                "ids. Put the tokenizer that the model was trained with into its folder."
            )

    def table_name(self, *, head: bool) -> str:
        """Where the embeddings or the head are stored. A tied model may store either alone."""
        return files.HEAD if head and not self.tied else self.tables[0]

    def write(self, out: Path, rebuild: Rebuild, size: int) -> None:
        """Write the model with `size` tokens."""
        made: dict[str, torch.Tensor] = {}
        total_bytes = 0
        for shard in files.weight_shards(self.folder):
            names = [name for name in self.tables if self.shards[name] == shard]
            tables = {name: self._rebuilt(name, rebuild, made) for name in names}
            total_bytes += copy_shard(shard, out / shard.name, tables)
        write_index(out, self.shards, total_bytes)
        files.write_config(
            out / files.CONFIG, _without_stale_keys(self.config) | {"vocab_size": size}
        )
        generation = files.read_config(self.folder / files.GENERATION_CONFIG)
        files.write_config(out / files.GENERATION_CONFIG, _without_stale_keys(generation))

    def _rebuilt(self, name: str, rebuild: Rebuild, made: dict[str, torch.Tensor]) -> torch.Tensor:
        old = self.read(name)
        if not self.tied or name == files.HEAD_BIAS:
            return rebuild(name, old)
        # A tied table that is stored twice must come out equal twice, under a random method too.
        for earlier, new in made.items():
            if torch.equal(old, self.read(earlier)):
                return new
        made[name] = rebuild(self.table_name(head=False), old)
        return made[name]

    def read(self, name: str) -> torch.Tensor:
        with safe_open(self.shards[name], framework="pt") as tensors:
            return tensors.get_tensor(name)


def write_index(out: Path, shards: dict[str, Path], total_bytes: int) -> None:
    """Say which shard holds each tensor, unless one file holds them all."""
    if not (out / files.WEIGHTS).is_file():
        weight_map = {name: shard.name for name, shard in sorted(shards.items())}
        index = {"metadata": {"total_size": total_bytes}, "weight_map": weight_map}
        files.write_config(out / files.WEIGHTS_INDEX, index)


def _without_stale_keys(config: dict[str, Any]) -> dict[str, Any]:
    """Drop what holds ids of the old tokenizer, and what names it or its place on disk."""
    # `auto_map` names code that is not carried over.
    stale = ("auto_map", "bad_words_ids", "force_words_ids", "sequence_bias", "forced_decoder_ids")
    stale_ends = ("_token_id", "suppress_tokens", "tokenizer_class", "_name_or_path")
    rewritten_later = ("bos_token_id", "eos_token_id", "pad_token_id")
    return {
        key: value
        for key, value in config.items()
        if key in rewritten_later or not (key in stale or key.endswith(stale_ends))
    }


def copy_shard(shard: Path, out: Path, tables: dict[str, torch.Tensor]) -> int:
    """Stream the shard with these tensors replaced or added, and count its tensors' bytes.

    The library's writer needs every tensor in memory, and a single shard can be the whole model.
    The format is the header's length, a JSON header with each tensor's offsets, and the tensors.
    """
    with shard.open("rb") as reader, out.open("wb") as writer:
        (length,) = struct.unpack("<Q", reader.read(8))
        header = json.loads(reader.read(length))
        spans = {n: entry["data_offsets"] for n, entry in header.items() if n != "__metadata__"}
        added = [name for name in tables if name not in spans]
        header |= {name: {"dtype": _FLOATS[tables[name].dtype]} for name in added}
        order = sorted(spans, key=spans.__getitem__) + added
        end = 0
        for name in order:
            size = tables[name].nbytes if name in tables else spans[name][1] - spans[name][0]
            header[name]["data_offsets"] = [end, end + size]
            end += size
        for name, table in tables.items():
            header[name]["shape"] = list(table.shape)
        text = json.dumps(header, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        writer.write(struct.pack("<Q", len(text)) + text)
        for name in order:
            if name in tables:
                writer.write(tables[name].contiguous().view(torch.uint8).numpy().data)
            else:
                reader.seek(8 + length + spans[name][0])
                _copy_bytes(reader, writer, spans[name][1] - spans[name][0])
    return end


def _copy_bytes(reader: BinaryIO, writer: BinaryIO, count: int) -> None:
    for start in range(0, count, _COPY_BYTES):
        writer.write(reader.read(min(_COPY_BYTES, count - start)))
