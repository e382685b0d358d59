"""An update's rows of token ids, and a model's inputs for some of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Protocol, Self

import numpy as np
import torch

from recovery.packing.attention import takes_packing
from recovery.packing.layout import Indices, Packing, as_tensor
from recovery.training.cpu_loss import IGNORED


@dataclass(frozen=True)
class TokenRow:
    ids: Sequence[int] | np.ndarray
    # This many ids at the start are read but not predicted, save those at the indices `earlier`.
    context: int
    # Each predicted id counts so much in the update's loss.
    weight: float = 1.0
    earlier: tuple[int, ...] = ()

    @classmethod
    def of_spans(cls, ids: Sequence[int], spans: Sequence[range]) -> Self:
        """Return a row that predicts the ids in these ranges, of which the last ends it."""
        return cls(ids, spans[-1].start, earlier=tuple(at for span in spans[:-1] for at in span))

    @property
    def predicted(self) -> Sequence[int] | np.ndarray:
        last = self.ids[self.context :]
        return [*(self.ids[at] for at in self.earlier), *last] if self.earlier else last

    @property
    def places(self) -> Sequence[int]:
        """The logits at these places give the `predicted` ids."""
        last = range(self.context - 1, len(self.ids) - 1)
        return [*(at - 1 for at in self.earlier), *last] if self.earlier else last


# Every rank must take part in every pass, so one without rows reads this, and counts it as nothing.
STAND_IN = TokenRow([0, 0], 1)


class Steps(Protocol):
    """It gives the rows of each update, and knows their sizes without making them all."""

    # This has the tokens that each update counts.
    tokens: Sequence[int]
    most_rows: int
    longest_row: int
    # An update that has the most rows has one of no more ids than this.
    last_row: int

    def rows(self, step: int) -> list[TokenRow]: ...


class ExampleSteps:
    """Its updates train on answers to prompts, on passages of text, or on both."""

    def __init__(
        self,
        steps: Sequence[Sequence[tuple[list[int], list[int]]]],
        passages: Sequence[list[TokenRow]] = (),
    ) -> None:
        """Take each update's pairs of a prompt's ids and its answer's, and its passages' rows."""
        self.updates = [
            [TokenRow(prompt + answer, len(prompt)) for prompt, answer in pairs] for pairs in steps
        ]
        for update, texts in enumerate(passages):
            self.updates[update] = _mixed(self.updates[update], texts)
        self.tokens: Sequence[int] = [_read_tokens(rows) for rows in self.updates]
        self.most_rows = max(map(len, self.updates))
        self.longest_row = max(len(row.ids) for rows in self.updates for row in rows)
        self.last_row = self.longest_row
        self.is_weighted = any(map(_has_weights, self.updates))

    def rows(self, step: int) -> list[TokenRow]:
        return self.updates[step]


def _mixed(problems: list[TokenRow], texts: list[TokenRow]) -> list[TokenRow]:
    """Share the loss out by each kind's tokens, or text would drown the short answers."""
    both = problems + texts
    if not (problems and texts):
        return both
    weighted = []
    for rows in (problems, texts):
        share = _read_tokens(rows) / _read_tokens(both)
        # The trainer divides the loss by all predicted tokens, of both kinds.
        weight = share * predicted_tokens(both) / predicted_tokens(rows)
        weighted += [replace(row, weight=weight) for row in rows]
    return weighted


def _read_tokens(rows: list[TokenRow]) -> int:
    return sum(len(row.ids) for row in rows)


def predicted_tokens(rows: list[TokenRow]) -> int:
    return sum(len(row.places) for row in rows)


def _has_weights(rows: list[TokenRow]) -> bool:
    return any(row.weight != 1 for row in rows)


def packed(rows: list[TokenRow]) -> dict[str, Any]:
    """Return a pass's inputs with the rows end to end. Only predicted tokens have labels."""
    packing = _packing([row.ids for row in rows], [row.places for row in rows])
    targets = as_tensor(np.concatenate([row.predicted for row in rows]))[None]  # [1, predicted]
    # The trainer counts `shift_labels` only where it finds `labels` too.
    inputs = packing.inputs() | {"shift_labels": targets, "labels": targets}
    if _has_weights(rows):
        weights = [torch.full([len(row.places)], row.weight) for row in rows]
        inputs["weights"] = torch.cat(weights)[None]  # [1, predicted]
    return inputs


def padded(rows: list[TokenRow], pad_id: int) -> dict[str, Any]:
    """Return a pass's inputs with the rows padded on the right, each of them [rows, length]."""
    # Without rows the pass is all padding, since every rank must take part in it.
    count, length = max(len(rows), 1), max((len(row.ids) for row in rows), default=2)
    ids, labels = np.full((count, length), pad_id), np.full((count, length), IGNORED)
    for number, row in enumerate(rows):
        ids[number, : len(row.ids)] = row.ids
        labels[number, row.context : len(row.ids)] = row.ids[row.context :]
        labels[number, list(row.earlier)] = ids[number, list(row.earlier)]
    # Padding on the right is never attended to, so the causal kernel needs no mask.
    inputs = {
        "input_ids": torch.from_numpy(ids),
        "labels": torch.from_numpy(labels),
        "position_ids": torch.arange(length).repeat(count, 1),
    }
    if _has_weights(rows):
        # The last place predicts nothing, so it has no weight.
        inputs["weights"] = torch.tensor([[row.weight] * (length - 1) for row in rows])
    return inputs


def logits_at(
    model: Any, plain: Any, rows: Sequence[Indices], places: Sequence[Indices]
) -> torch.Tensor:  # [all places, vocabulary]
    """Return the logits that follow each row's tokens at its places, by one pass of `model`.

    `plain` is the transformers model within the wrappers of PEFT or DeepSpeed, if there are any.
    """
    if takes_packing(plain):
        return model(**_packing(rows, places).inputs(plain.device)).logits[0]
    ids = padded([TokenRow(row, 1) for row in rows], 0)["input_ids"].to(plain.device)
    logits = model(input_ids=ids, use_cache=False).logits  # [rows, length, vocabulary]
    return torch.cat([one[as_tensor(at)] for one, at in zip(logits, places, strict=True)])


def _packing(rows: Sequence[Indices], places: Sequence[Indices]) -> Packing:
    starts = accumulate(map(len, rows), initial=0)
    scored = [start + np.array(at, dtype=int) for start, at in zip(starts, places, strict=False)]
    return Packing.of_rows(rows, np.concatenate(scored))
