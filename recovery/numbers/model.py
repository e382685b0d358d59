"""An encoding on a transformers backbone, which may be looped."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import DynamicCache

from recovery.numbers.encodings.interface import Encoding, Row, Token

# A batch that is written, or one that is only scored, holds at most so many tokens.
_WRITTEN_AT_ONCE, SCORED_AT_ONCE = 16384, 8192


class Loops(NamedTuple):
    """How often the layers run in one pass. The loops without a gradient come first."""

    without_gradient: int
    with_gradient: int


class Costs(NamedTuple):
    """What each row's completion costs. The loss weighs a number's value as its encoding says."""

    losses: torch.Tensor  # [rows]
    nats: torch.Tensor  # [rows]


class NumberModel(torch.nn.Module):
    def __init__(self, backbone: Any, encoding: Encoding, loops: int = 1) -> None:
        super().__init__()
        self.backbone, self.encoding, self.loops = backbone, encoding, loops
        # transformers renamed this argument within the versions that we support.
        is_renamed = "cache" in inspect.signature(backbone.base_model.forward).parameters
        self._cache_argument = "cache" if is_renamed else "past_key_values"

    def tensors(self, rows: Sequence[Sequence[Token]]) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the rows' ids and features, padded on the right, where no real token looks."""
        shape = len(rows), max(map(len, rows))
        ids = np.zeros(shape, np.int64)  # [rows, length]
        features = np.zeros((*shape, self.encoding.feature_count))  # [rows, length, features]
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
        caches: Sequence[DynamicCache] = (),
        loops: Loops | None = None,
    ) -> torch.Tensor:
        """Return the last hidden states, as [rows, length, width]. Each loop has its own cache."""
        vectors = self.encoding.embed(self.backbone.get_input_embeddings()(ids), ids, features)
        arguments: dict[str, Any] = {"use_cache": bool(caches)}
        if not self.encoding.is_rotary:
            # Without a mask, transformers would take every position 0 for a new sequence.
            seen = caches[0].get_seq_length() if caches else 0
            arguments["position_ids"] = torch.zeros_like(ids)
            arguments["attention_mask"] = ids.new_ones(len(ids), seen + ids.shape[1])
        without_gradient, with_gradient = loops or (0, self.loops)
        state = torch.zeros_like(vectors)
        for loop in range(without_gradient + with_gradient):
            if caches:
                arguments[self._cache_argument] = caches[loop]
            with torch.set_grad_enabled(torch.is_grad_enabled() and loop >= without_gradient):
                output = self.backbone.base_model(inputs_embeds=state + vectors, **arguments)
            state = output.last_hidden_state
        return state

    def costs(self, rows: Sequence[Row], loops: Loops | None = None) -> Costs:
        """Return the training loss and the negative log-likelihood of each row, in one pass."""
        ids, features = self.tensors([row.tokens for row in rows])
        places = torch.arange(1, ids.shape[1], device=ids.device)
        spans = ids.new_tensor([(row.context, len(row.tokens)) for row in rows])  # [rows, 2]
        is_target = (places >= spans[:, :1]) & (places < spans[:, 1:])  # [rows, length - 1]
        states = self.hidden(ids[:, :-1], features[:, :-1], loops=loops)
        hidden = states[is_target]  # [targets, width]
        targets = ids[:, 1:][is_target]  # [targets]
        values = features[:, 1:][is_target]  # [targets, features]
        logits = self.backbone.get_output_embeddings()(hidden).float()  # [targets, vocabulary]
        token_nats = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
        # bf16 would leave a regressed value two or three digits.
        with torch.autocast(ids.device.type, enabled=False):
            value_nats, weight = self.encoding.number_costs(hidden.float(), targets, values)
        target_rows, zeros = is_target.nonzero()[:, 0], token_nats.new_zeros(len(rows))
        return Costs(
            losses=zeros.index_add(0, target_rows, token_nats + weight * value_nats),
            nats=zeros.index_add(0, target_rows, token_nats + value_nats),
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
        """Return each prompt's completion, with its stop token if it reached one.

        Decoding is greedy unless it `samples`. `on_done` hears each prompt's index as soon as its
        batch is finished.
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

    def _write(
        self, prompts: list[list[Token]], most_tokens: int, samples: bool
    ) -> list[list[Token]]:
        caches = [DynamicCache() for _ in range(self.loops)]
        rows, stops = [list(prompt) for prompt in prompts], self.encoding.alphabet.stops
        going, seen = rows, 0
        for _ in range(most_tokens):
            ids, features = self.tensors(going)
            hidden = self.hidden(ids[:, seen:], features[:, seen:], caches)[:, -1]  # [going, width]
            logits = self.backbone.get_output_embeddings()(hidden).float()  # [going, vocabulary]
            chosen = logits.softmax(-1).multinomial(1)[:, 0] if samples else logits.argmax(-1)
            tokens = self.encoding.complete(hidden, chosen.tolist())
            for row, token in zip(going, tokens, strict=True):
                row.append(token)
            kept = [index for index, token in enumerate(tokens) if token.id not in stops]
            if not kept:
                break
            if len(kept) < len(going):
                for cache in caches:
                    cache.batch_select_indices(ids.new_tensor(kept))
            going, seen = [going[index] for index in kept], ids.shape[1]
        return [row[len(prompts[0]) :] for row in rows]

    def answers(
        self,
        prompts: Sequence[str],
        most_tokens: int,
        on_done: Callable[[int], object] = lambda _: None,
    ) -> list[tuple[str, bool]]:
        """Return each greedy completion as text, and whether the limit cut it off."""
        written = self.write([self.encoding.prompt(text) for text in prompts], most_tokens, on_done)
        stops = self.encoding.alphabet.stops
        return [(self.encoding.detokenize(one), one[-1].id not in stops) for one in written]


def _of_equal_length(prompts: Sequence[list[Token]], new_tokens: int) -> Iterator[list[int]]:
    """Yield the prompts' indices in batches that need no padding."""
    by_length = defaultdict(list)
    for index, prompt in enumerate(prompts):
        by_length[len(prompt)].append(index)
    for length, indices in by_length.items():
        size = max(1, _WRITTEN_AT_ONCE // (length + new_tokens))
        yield from (indices[start : start + size] for start in range(0, len(indices), size))


def in_passes(rows: Sequence[Row], tokens: int) -> Iterator[list[int]]:
    """Yield the rows' indices in lots of like length, which hold at most this many tokens."""
    lot: list[int] = []
    for index in sorted(range(len(rows)), key=lambda index: len(rows[index].tokens)):
        length = len(rows[index].tokens)
        shortest = len(rows[lot[0]].tokens) if lot else length
        pads_too_much = length > shortest + max(24, shortest // 5)
        if lot and (pads_too_much or (len(lot) + 1) * length > tokens):
            yield lot
            lot = []
        lot.append(index)
    yield lot
