"""Writing safetensors shards with some tensors changed, one shard at a time."""

import errno
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from recovery.models import files


def write_index(out: Path, shards: dict[str, Path], total_bytes: int) -> None:
    """Say which shard holds each tensor, unless one file holds them all."""
    if not (out / files.WEIGHTS).is_file():
        weight_map = {name: shard.name for name, shard in sorted(shards.items())}
        index = {"metadata": {"total_size": total_bytes}, "weight_map": weight_map}
        files.write_config(out / files.WEIGHTS_INDEX, index)


def copy_shard(shard: Path, out: Path, tables: dict[str, torch.Tensor]) -> int:
    """Write the shard with these tensors replaced or added, and count its tensors' bytes."""
    with safe_open(shard, "pt") as file:
        names, metadata = file.keys(), file.metadata()
        tensors = {name: file.get_tensor(name) for name in names if name not in tables}
    # The library refuses two names for one tensor, as a tied table may have.
    tensors |= {name: table.contiguous().clone() for name, table in tables.items()}
    try:
        save_file(tensors, out, metadata)
    except SafetensorError as error:
        raise OSError(errno.EIO, str(error)) from None
    return sum(tensor.nbytes for tensor in tensors.values())


def stored_type(folder: Path, *, matrices_only: bool = True) -> torch.dtype:
    """Return the weights' type, or fp32 where they differ. config.json may name another."""
    found = set()
    for shard in files.weight_shards(folder):
        with safe_open(shard, "pt") as file:
            names = file.keys()
            found |= {
                one.get_dtype()
                for one in map(file.get_slice, names)
                if len(one.get_shape()) == 2 or not matrices_only
            }
    if found == {"BF16"}:
        return torch.bfloat16
    return torch.float16 if found == {"F16"} else torch.float32
