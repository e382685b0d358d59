"""A step's rows of token ids, and a model's inputs for some of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Protocol

import numpy as np
import torch

from recovery.packing.attention import takes_packing
from recovery.packing.layout import Indices, Packing, as_tensor
from recovery.training.cpu_loss import IGNORED


@dataclass(frozen=True)
class TokenRow:
    ids: Sequence[int] | np.ndarray
    # This many ids at the start are read but not predicted.
    context: int
    # Of each predicted id in the step's loss.
    weight: float = 1.0


class Steps(Protocol):
    """`tokens` has one count a step."""

    tokens: Sequence[int]
    most_rows: int
    longest_row: int
    # A step that has the most rows has one of no more ids than this.
    last_row: int

    def rows(self, step: int) -> list[TokenRow]: ...


class ExampleSteps:
    """From each step's pairs of a prompt's ids and its answer's, and its passages' ids."""

    def __init__(
        self,
        steps: Sequence[Sequence[tuple[list[int], list[int]]]],
        passages: Sequence[Sequence[list[int]]] = (),
    ) -> None:
        self.steps = [[TokenRow(a + b, len(a)) for a, b in step] for step in steps]
        for step, texts in enumerate(passages):
            self.steps[step] = _mixed(self.steps[step], [TokenRow(ids, 1) for ids in texts])
        self.tokens: Sequence[int] = [sum(len(row.ids) for row in step) for step in self.steps]
        self.most_rows = max(map(len, self.steps))
        self.longest_row = self.last_row = max(len(row.ids) for step in self.steps for row in step)

    def rows(self, step: int) -> list[TokenRow]:
        return self.steps[step]


def _mixed(*kinds: list[TokenRow]) -> list[TokenRow]:
    """A kind's share of the loss is its share of the tokens, or text would drown short answers."""
    if not all(kinds):
        return [row for rows in kinds for row in rows]
    read = [sum(len(row.ids) for row in rows) for rows in kinds]
    predicted = [sum(len(row.ids) - row.context for row in rows) for rows in kinds]
    return [
        TokenRow(row.ids, row.context, tokens / sum(read) * sum(predicted) / count)
        for rows, tokens, count in zip(kinds, read, predicted, strict=True)
        for row in rows
    ]


def packed(rows: list[TokenRow]) -> dict[str, Any]:
    packing = _packing([r.ids for r in rows], [range(r.context - 1, len(r.ids) - 1) for r in rows])
    targets = as_tensor(np.concatenate([row.ids[row.context :] for row in rows]))[None]
    # The trainer counts `shift_labels` only where it finds `labels` too.
    inputs = packing.inputs() | {"shift_labels": targets, "labels": targets}
    if any(row.weight != 1 for row in rows):
        weights = [torch.full([len(row.ids) - row.context], row.weight) for row in rows]
        inputs["weights"] = torch.cat(weights)[None]
    return inputs


def padded(rows: list[TokenRow], pad_id: int) -> dict[str, Any]:
    # An empty slot is all padding: every rank must still take part in every pass.
    shape = max(len(rows), 1), max((len(row.ids) for row in rows), default=2)
    ids, labels = np.full(shape, pad_id), np.full(shape, IGNORED)
    for index, row in enumerate(rows):
        ids[index, : len(row.ids)] = row.ids
        labels[index, row.context : len(row.ids)] = row.ids[row.context :]
    # Padding on the right is never attended to, so the causal kernel needs no mask.
    inputs = {
        "input_ids": torch.from_numpy(ids),
        "labels": torch.from_numpy(labels),
        "position_ids": torch.arange(shape[1]).repeat(shape[0], 1),
    }
    if any(row.weight != 1 for row in rows):
        inputs["weights"] = torch.tensor([[row.weight] * (shape[1] - 1) for row in rows])
    return inputs


def logits_at(
    model: Any, plain: Any, rows: Sequence[Indices], places: Sequence[Indices]
) -> torch.Tensor:
    """After each row's tokens at these places. `model` is `plain` within any wrappers."""
    if takes_packing(plain):
        return model(**_packing(rows, places).inputs(plain.device)).logits[0]
    ids = padded([TokenRow(row, 1) for row in rows], 0)["input_ids"].to(plain.device)
    logits = model(input_ids=ids, use_cache=False).logits
    return torch.cat([one[as_tensor(at)] for one, at in zip(logits, places, strict=True)])


def _packing(rows: Sequence[Indices], places: Sequence[Indices]) -> Packing:
    starts = accumulate(map(len, rows), initial=0)
    scored = [start + np.array(at, dtype=int) for start, at in zip(starts, places, strict=False)]
    return Packing.of_rows(rows, np.concatenate(scored))
