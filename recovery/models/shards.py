"""Writing safetensors shards with some tensors changed, without holding the others in memory."""

import json
import struct
from pathlib import Path
from typing import BinaryIO

import torch

from recovery.models import files

FLOATS = {torch.float64: "F64", torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"}
# Small enough to stay in the processor's cache between reading and writing.
_COPY_BYTES = 2**18


def write_index(out: Path, shards: dict[str, Path], total_bytes: int) -> None:
    """Say which shard holds each tensor, unless one file holds them all."""
    if not (out / files.WEIGHTS).is_file():
        weight_map = {name: shard.name for name, shard in sorted(shards.items())}
        index = {"metadata": {"total_size": total_bytes}, "weight_map": weight_map}
        files.write_config(out / files.WEIGHTS_INDEX, index)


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
        header |= {name: {"dtype": FLOATS[tables[name].dtype]} for name in added}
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
