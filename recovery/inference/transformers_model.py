"""The probe's model on transformers. One pass over a prompt serves its candidates and decoding."""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import DynamicCache

from evals.language_model import Request, Response
from recovery.arms.answers import encode_together, line_end_ids
from recovery.arms.context import check_context
from recovery.arms.vocabulary import Vocabulary
from recovery.arms.windows import windows
from recovery.inference.completion import ending
from recovery.training.models import DTYPES, load_model
from recovery.training.settings import Precision

# Fixed, and not a setting: in bf16 another batch shape can flip a greedy token.
_BATCH_TOKENS = 8192
_MOST_LOGITS = 2**27


@dataclass(frozen=True)
class _Encoded:
    position: int
    prompt: list[int]
    candidates: list[list[int]]

    @property
    def size(self) -> int:
        return len(self.prompt) + sum(map(len, self.candidates))


class TransformersModel:
    def __init__(self, folder: Path, precision: Precision) -> None:
        self.folder = folder
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.vocabulary = Vocabulary.load(folder)
        self.model = load_model(folder, DTYPES[precision]).to(self.device).eval()
        self.line_ends = torch.tensor(line_end_ids(self.vocabulary), device=self.device)
        # transformers renamed it within the versions that we support.
        is_renamed = "cache" in inspect.signature(self.model.forward).parameters
        self.cache_argument = "cache" if is_renamed else "past_key_values"

    def count_tokens(self, text: str) -> int:
        return len(self.vocabulary.encode(text))

    @torch.inference_mode()
    def respond(
        self, requests: Sequence[Request], completion_bytes: int, on_done: Callable[[Request], None]
    ) -> list[Response]:
        encoded = [
            _Encoded(position, *encode_together(self.vocabulary, one.prompt, one.candidates))
            for position, one in enumerate(requests)
        ]
        longest = max(len(one.prompt) for one in encoded) + completion_bytes
        check_context(self.folder, longest, "the longest probe prompt with its completion")
        responses: dict[int, Response] = {}
        for batch in _batches(encoded):
            ids, mask = self._padded([one.prompt for one in batch], left=True)
            cache = DynamicCache()
            positions = (mask.cumsum(1) - 1).clamp(min=0)
            logits = self._extend(cache, ids, mask, positions, logits_to_keep=1)[:, -1]
            scores = self._score(batch, logits, cache, mask)
            endings = self._decode(logits, cache, mask, completion_bytes)
            for one, (text, cut_off), logprobs in zip(batch, endings, scores, strict=True):
                responses[one.position] = Response(text, cut_off, logprobs)
                on_done(requests[one.position])
        return [responses[position] for position in range(len(requests))]

    def _score(
        self, batch: list[_Encoded], first_logits: torch.Tensor, cache: Any, mask: torch.Tensor
    ) -> list[tuple[float, ...]]:
        """A row's candidates stand side by side; each sees the prompt and itself alone."""
        if not any(one.candidates for one in batch):
            return [()] * len(batch)
        ids, is_real = self._padded([[t for ids in one.candidates for t in ids] for one in batch])
        branches, _ = self._padded(
            [[k for k, ids in enumerate(one.candidates) for _ in ids] for one in batch], fill=-1
        )
        depths, _ = self._padded(
            [[depth for ids in one.candidates for depth in range(len(ids))] for one in batch]
        )
        width = ids.shape[1]
        sees_own = (branches[:, :, None] == branches[:, None, :]).tril()
        sees = torch.cat([mask.bool()[:, None, :].expand(-1, width, -1), sees_own], dim=2)
        logits = self._extend(cache, ids, sees[:, None], mask.sum(1, keepdim=True) + depths)
        cache.crop(-width)
        first = first_logits.float().log_softmax(-1).gather(1, ids)
        normalisers = torch.stack([row.float().logsumexp(-1) for row in logits])
        following = logits.gather(2, ids.roll(-1, 1)[:, :, None])[:, :, 0].float() - normalisers
        line_end = logits[:, :, self.line_ends].float().logsumexp(-1) - normalisers
        is_last = branches != torch.nn.functional.pad(branches[:, 1:], (0, 1), value=-1)
        terms = torch.where(is_last, line_end, following) + torch.where(depths == 0, first, 0)
        sums = torch.stack(
            [
                torch.where((branches == k) & is_real.bool(), terms, 0).sum(1)
                for k in range(max(len(one.candidates) for one in batch))
            ],
            dim=1,
        ).tolist()
        return [tuple(row[: len(one.candidates)]) for one, row in zip(batch, sums, strict=True)]

    def _decode(
        self, logits: torch.Tensor, cache: Any, mask: torch.Tensor, limit: int
    ) -> list[tuple[str, bool]]:
        written: list[list[int]] = [[] for _ in logits]
        endings: dict[int, tuple[str, bool]] = {}
        active = list(range(len(written)))
        while True:
            tokens = logits.argmax(-1)
            for row, token in zip(active, tokens.tolist(), strict=True):
                written[row].append(token)
                if end := ending(self.vocabulary, written[row], limit):
                    endings[row] = end
            going = [index for index, row in enumerate(active) if row not in endings]
            if not going:
                return [endings[row] for row in range(len(written))]
            if len(going) < len(active):
                kept = torch.tensor(going, device=self.device)
                cache.batch_select_indices(kept)
                tokens, mask, active = tokens[kept], mask[kept], [active[i] for i in going]
            mask = torch.nn.functional.pad(mask, (0, 1), value=1)
            logits = self._extend(cache, tokens[:, None], mask, mask.sum(1, keepdim=True) - 1)[
                :, -1
            ]

    def _extend(
        self,
        cache: Any,
        ids: torch.Tensor,
        mask: torch.Tensor,
        positions: torch.Tensor,
        **more: Any,
    ) -> torch.Tensor:
        more[self.cache_argument] = cache
        return self.model(
            input_ids=ids, attention_mask=mask, position_ids=positions, use_cache=True, **more
        ).logits

    @torch.inference_mode()
    def bits_per_byte(self, documents: Sequence[str], sequence_length: int) -> float:
        check_context(self.folder, sequence_length, "pretraining.sequence_length")
        # As in pretraining, a document follows BOS, or else the end of another.
        start = [self.vocabulary.eos_id] if self.vocabulary.bos_id is None else []
        encoded = [start + self.vocabulary.encode(document) for document in documents]
        rows = [ids[window] for ids in encoded for window in windows(len(ids), sequence_length)]
        rows.sort(key=len)
        room = min(_BATCH_TOKENS, _MOST_LOGITS // self.model.config.vocab_size)
        at_once, nats = max(1, room // len(rows[-1])), 0.0
        for first in range(0, len(rows), at_once):
            ids, mask = self._padded(rows[first : first + at_once])
            logits = self.model(input_ids=ids, use_cache=False).logits[:, :-1]
            targets = ids.masked_fill(mask == 0, -100)[:, 1:]
            nats += torch.nn.functional.cross_entropy(
                logits.flatten(0, 1).float(), targets.flatten(), reduction="sum"
            ).item()
        return nats / math.log(2) / sum(len(document.encode()) for document in documents)

    def _padded(
        self, rows: list[list[int]], *, left: bool = False, fill: int = 0
    ) -> tuple[torch.Tensor, torch.Tensor]:
        width = max(map(len, rows))

        def pad(row: list[int], value: int) -> list[int]:
            padding = [value] * (width - len(row))
            return padding + row if left else row + padding

        return (
            torch.tensor([pad(row, fill) for row in rows], device=self.device),
            torch.tensor([pad([1] * len(row), 0) for row in rows], device=self.device),
        )


def _batches(encoded: list[_Encoded]) -> Iterator[list[_Encoded]]:
    batch: list[_Encoded] = []
    for one in sorted(encoded, key=lambda one: one.size):
        if batch and (len(batch) + 1) * one.size > _BATCH_TOKENS:
            yield batch
            batch = []
        batch.append(one)
    yield batch
