"""A corpus in one tokenizer's ids, memory-mapped for training.

A step's ids are, for each piece, BOS if the tokenizer has one, the piece, and EOS if it ends its
document. Without BOS the step opens with one EOS. Either way its first id is context only.
"""

from array import array
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from data_gen.base.files import replacing, write_json
from data_gen.base.format_version import OUTPUT_VERSION
from data_gen.corpus import shards
from data_gen.corpus.pieces import plain_tokenizer

_IDS = "ids.bin"
_SUMMARY = "ids.json"
_LENGTHS = "lengths.npy"
_DTYPE = np.dtype("<i4")
# Small steps are encoded together, to keep every core busy.
_BATCH_TOKENS = 250_000


class IdsSummary(TypedDict):
    format_version: int
    steps: int
    tokens: int
    bos_id: int | None
    eos_id: int


def _batches(corpus: Path) -> Iterator[list[shards.Step]]:
    batch, tokens = [], 0
    for step in shards.read_counted_steps(corpus):
        batch.append(step)
        tokens += step.base_tokens
        if tokens >= _BATCH_TOKENS:
            yield batch
            batch, tokens = [], 0
    if batch:
        yield batch


def tokenize_corpus(
    corpus: Path,
    tokenizer: Tokenizer,
    *,
    bos_id: int | None,
    eos_id: int,
    out: Path,
    progress: Callable[[int], None],
) -> IdsSummary:
    """Write every step's ids to `out`, and return a summary.

    Its `tokens` counts the ids that are predicted: all but the first of each step. `progress` is
    told of base tokens, whose total is known beforehand.
    """
    tokenizer = plain_tokenizer(tokenizer)
    out.mkdir(parents=True, exist_ok=True)
    shards.remove(out, _SUMMARY)
    lengths = []
    with replacing(out / _IDS) as draft, draft.open("wb") as file:
        for batch in _batches(corpus):
            texts = [piece.text for step in batch for piece in step.pieces]
            encodings = iter(tokenizer.encode_batch_fast(texts, add_special_tokens=False))
            for step in batch:
                ids = array("i", [eos_id] if bos_id is None else [])
                for piece in step.pieces:
                    if bos_id is not None:
                        ids.append(bos_id)
                    ids.fromlist(next(encodings).ids)
                    if piece.ends_document:
                        ids.append(eos_id)
                file.write(np.asarray(ids, _DTYPE).data)
                lengths.append(len(ids))
            progress(sum(step.base_tokens for step in batch))
    with replacing(out / _LENGTHS) as draft, draft.open("wb") as file:
        np.save(file, np.array(lengths, "<i8"))
    summary: IdsSummary = {
        "format_version": OUTPUT_VERSION,
        "steps": len(lengths),
        "tokens": sum(lengths) - len(lengths),
        "bos_id": bos_id,
        "eos_id": eos_id,
    }
    write_json(out / _SUMMARY, summary)
    return summary


class StepIds:
    """Each step's ids as a read-only int32 array. `lengths` includes the context id."""

    def __init__(self, folder: Path) -> None:
        self._folder = Path(folder).absolute()
        shards.read_summary(self._folder / _SUMMARY)
        try:
            self.lengths: NDArray[np.int64] = np.load(self._folder / _LENGTHS)
        except (FileNotFoundError, ValueError, EOFError) as error:
            raise shards.damaged(self._folder / _LENGTHS) from error
        self._ends = np.cumsum(self.lengths)  # [steps]
        path = self._folder / _IDS
        if not path.is_file() or path.stat().st_size != self.lengths.sum() * _DTYPE.itemsize:
            raise shards.damaged(path)
        # An empty file cannot be mapped.
        self._ids = np.memmap(path, _DTYPE, mode="r") if len(self) else np.empty(0, _DTYPE)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, step: int) -> NDArray[np.int32]:
        end = self._ends[step]
        return np.asarray(self._ids[end - self.lengths[step] : end])

    def __reduce__(self) -> tuple[type["StepIds"], tuple[Path]]:
        # Pickling the map itself would copy every id into each worker.
        return StepIds, (self._folder,)
