"""An encoding on a transformers backbone, which may be looped."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from recovery.numbers.encodings.interface import Encoding, Row, Token

_TOKENS_AT_ONCE = 16384


class NumberModel(torch.nn.Module):
    def __init__(self, backbone: Any, encoding: Encoding, loops: int = 1) -> None:
        super().__init__()
        self.backbone, self.encoding, self.loops = backbone, encoding, loops
        # transformers renamed it within the versions that we support.
        is_renamed = "cache" in inspect.signature(backbone.base_model.forward).parameters
        self._cache_argument = "cache" if is_renamed else "past_key_values"

    def tensors(self, rows: Sequence[Sequence[Token]]) -> tuple[torch.Tensor, torch.Tensor]:
        """Ids and features, padded on the right, where no real token looks."""
        shape = len(rows), max(map(len, rows))
        ids, features = np.zeros(shape, np.int64), np.zeros((*shape, self.encoding.feature_count))
        for index, tokens in enumerate(rows):
            ids[index, : len(tokens)] = [token.id for token in tokens]
            if self.encoding.feature_count:
                features[index, : len(tokens)] = self.encoding.features(tokens)
        device = self.backbone.device
        return torch.from_numpy(ids).to(device), torch.from_numpy(features).to(device)

    def hidden(
        self,
        ids: torch.Tensor,
        features: torch.Tensor,
        caches: Sequence[Any] = (),
        loops: tuple[int, int] | None = None,
    ) -> torch.Tensor:
        """`caches` has one for each loop. `loops` counts those without and with a gradient."""
        vectors = self.encoding.embed(self.backbone.get_input_embeddings()(ids), ids, features)
        named: dict[str, Any] = {"use_cache": bool(caches)}
        if not self.encoding.is_rotary:
            # Without a mask, transformers would take every position 0 for a new sequence.
            seen = caches[0].get_seq_length() if caches else 0
            named["position_ids"] = torch.zeros_like(ids)
            named["attention_mask"] = ids.new_ones(len(ids), seen + ids.shape[1])
        unlearnt, learnt = loops or (0, self.loops)
        state = torch.zeros_like(vectors)
        for loop in range(unlearnt + learnt):
            if caches:
                named[self._cache_argument] = caches[loop]
            with torch.set_grad_enabled(torch.is_grad_enabled() and loop >= unlearnt):
                output = self.backbone.base_model(inputs_embeds=state + vectors, **named)
            state = output.last_hidden_state
        return state

    def costs(
        self, rows: Sequence[Row], loops: tuple[int, int] | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """For each row's completion, the training loss and the negative log-likelihood."""
        ids, features = self.tensors([row.tokens for row in rows])
        places = torch.arange(1, ids.shape[1], device=ids.device)
        spans = ids.new_tensor([(row.context, len(row.tokens)) for row in rows])
        counts = (places >= spans[:, :1]) & (places < spans[:, 1:])
        hidden = self.hidden(ids[:, :-1], features[:, :-1], loops=loops)[counts]
        targets, values = ids[:, 1:][counts], features[:, 1:][counts]
        logits = self.backbone.get_output_embeddings()(hidden).float()
        tokens = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
        # bf16 would leave a regressed value two or three digits.
        with torch.autocast(ids.device.type, enabled=False):
            numbers, weight = self.encoding.number_costs(hidden.float(), targets, values)
        owners, totals = counts.nonzero()[:, 0], tokens.new_zeros(len(rows))
        return (
            totals.index_add(0, owners, tokens + weight * numbers),
            totals.index_add(0, owners, tokens + numbers),
        )

    @torch.no_grad()
    def write(
        self,
        prompts: Sequence[list[Token]],
        most_tokens: int,
        on_done: Callable[[int], object] = lambda _: None,
        *,
        samples: bool = False,
    ) -> list[list[Token]]:
        """Each prompt's completion, with its stop token if it reached one. Greedy by default.

        `on_done` hears each prompt's index as soon as its batch is finished.
        """
        was_training = self.training
        self.eval()
        written: dict[int, list[Token]] = {}
        for batch in _of_equal_length(prompts, most_tokens):
            found = self._write([prompts[index] for index in batch], most_tokens, samples)
            written.update(zip(batch, found, strict=True))
            for index in batch:
                on_done(index)
        self.train(was_training)
        return [written[index] for index in range(len(prompts))]

    def _write(self, prompts: list[list[Token]], most: int, samples: bool) -> list[list[Token]]:
        caches = [DynamicCache() for _ in range(self.loops)]
        rows = [list(prompt) for prompt in prompts]
        going, seen = rows, 0
        for _ in range(most):
            ids, features = self.tensors(going)
            hidden = self.hidden(ids[:, seen:], features[:, seen:], caches)[:, -1]
            logits = self.backbone.get_output_embeddings()(hidden).float()
            chosen = logits.softmax(-1).multinomial(1)[:, 0] if samples else logits.argmax(-1)
            for row, token in zip(
                going, self.encoding.complete(hidden, chosen.tolist()), strict=True
            ):
                row.append(token)
            kept = [
                n for n, row in enumerate(going) if row[-1].id not in self.encoding.alphabet.stops
            ]
            if not kept:
                break
            for cache in caches if len(kept) < len(going) else ():
                cache.batch_select_indices(ids.new_tensor(kept))
            going, seen = [going[n] for n in kept], ids.shape[1]
        return [row[len(prompts[0]) :] for row in rows]

    def answers(
        self,
        prompts: Sequence[str],
        most_tokens: int,
        on_done: Callable[[int], object] = lambda _: None,
    ) -> list[tuple[str, bool]]:
        """Each greedy completion as text, and whether the limit cut it off."""
        written = self.write([self.encoding.prompt(text) for text in prompts], most_tokens, on_done)
        stops = self.encoding.alphabet.stops
        return [(self.encoding.detokenize(one), one[-1].id not in stops) for one in written]


def _of_equal_length(prompts: Sequence[list[Token]], more: int) -> Iterator[list[int]]:
    """Batches that need no padding."""
    by_length = defaultdict(list)
    for index, prompt in enumerate(prompts):
        by_length[len(prompt)].append(index)
    for length, indices in by_length.items():
        size = max(1, _TOKENS_AT_ONCE // (length + more))
        yield from (indices[start : start + size] for start in range(0, len(indices), size))


def in_passes(rows: Sequence[Row], tokens: int) -> Iterator[list[int]]:
    """The rows' numbers, in lots of like length that hold at most this many tokens."""
    lot: list[int] = []
    for index in sorted(range(len(rows)), key=lambda index: len(rows[index].tokens)):
        length = len(rows[index].tokens)
        shortest = len(rows[lot[0]].tokens) if lot else length
        if lot and (length > shortest + max(24, shortest // 5) or (len(lot) + 1) * length > tokens):
            yield lot
            lot = []
        lot.append(index)
    yield lot
