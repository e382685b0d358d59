"""Reading a stored model's tables, and copying it with new ones. No other weight is loaded."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from data_gen.base.errors import InputError
from data_gen.base.files import PathText
from recovery.arms.transplant.inputs import check_family
from recovery.arms.transplant.rows import BLOCK_ROWS
from recovery.models import files
from recovery.models.contents import check_tensors
from recovery.models.shards import copy_shard, write_index
from recovery.models.skeleton import Skeleton

# It takes a table's old rows and whether they are the head's, and returns the new rows.
Rebuild = Callable[[torch.Tensor, bool], torch.Tensor]


class Tables:
    """The embeddings, the head and its bias, in a folder that passed `contents.check_model`."""

    def __init__(self, folder: Path) -> None:
        check_family(folder, folder)
        self.folder = folder
        self.config = files.read_config(folder / files.CONFIG)
        self.shards = files.tensor_shards(folder)
        check_tensors(folder)
        self.skeleton = Skeleton(self.config)
        # This maps each table's name in the files to its name in the model.
        self.tables = self.skeleton.stored_tables(files.tensor_shapes(folder))
        self.tied = self.skeleton.is_tied
        found = set(self.tables.values())
        sides = {self.skeleton.embeddings, self.skeleton.head}
        is_complete = bool(found & sides) if self.tied else found >= sides
        if not is_complete:
            raise InputError(
                f"{folder}: no stored tensor is clearly {min(sides - found)}. Load the model with "
                "transformers and save it again."
            )
        self.rows = self._count_rows()

    def _count_rows(self) -> int:
        counts = set()
        for name in self.tables:
            with safe_open(self.shards[name], framework="pt") as tensors:
                table = tensors.get_slice(name)
                if table.get_dtype() not in ("F64", "F32", "F16", "BF16"):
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

    def _is_head(self, name: str) -> bool:
        return self.tables[name] != self.skeleton.embeddings

    def table_name(self, *, head: bool) -> str:
        """Name the stored embeddings or head. A tied model may store either of them alone."""
        stored = {model_name: name for name, model_name in reversed(self.tables.items())}
        if head and not self.tied:
            return stored[self.skeleton.head]
        return stored.get(self.skeleton.embeddings) or stored[self.skeleton.head]

    def write(self, out: Path, rebuild: Rebuild, size: int) -> None:
        """Copy the model to `out` with rebuilt tables, which have `size` tokens."""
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
        if not self.tied or old.ndim == 1:
            return rebuild(old, self._is_head(name))
        # A tied table that is stored twice must come out equal twice, under a random method too.
        for earlier, new in made.items():
            if torch.equal(old, self.read(earlier)):
                return new
        made[name] = rebuild(old, self._is_head(self.table_name(head=False)))
        return made[name]

    def read(self, name: str) -> torch.Tensor:
        with safe_open(self.shards[name], framework="pt") as tensors:
            return tensors.get_tensor(name)

    def finite_rows(self, name: str, count: int) -> torch.Tensor:
        """Return the first rows of a donor's table, and refuse a donor that has diverged."""
        rows = self.read(name)[:count]
        if not all(block.isfinite().all() for block in rows.split(BLOCK_ROWS)):
            raise InputError(f"{self.folder} has NaN or infinite embeddings. Use another donor.")
        return rows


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
