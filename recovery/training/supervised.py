"""Next-token training on steps of any size, through TRL's SFTTrainer.

A data set item is a whole micro-batch. Each step's rows are dealt into as many items as the largest
step needs, so the loss is the mean over a step's tokens, however many ranks and passes share it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Protocol

import numpy as np
import torch
from datasets import Dataset
from trl import SFTConfig, SFTTrainer

from recovery.compute import ranks
from recovery.packing.attention import takes_packing
from recovery.packing.head import head_cap
from recovery.packing.layout import Packing, as_tensor
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.cpu_loss import IGNORED, summed_loss
from recovery.training.loop import Offline, Row, train, trainer_arguments
from recovery.training.models import apply_liger, compile_layers, load_trainable, unwrapped
from recovery.training.run import TrainingRun


@dataclass(frozen=True)
class TokenRow:
    ids: Sequence[int] | np.ndarray
    # This many ids at the start are read but not predicted.
    context: int


class Steps(Protocol):
    """`tokens` has one count a step."""

    tokens: Sequence[int]
    most_rows: int
    longest_row: int

    def rows(self, step: int) -> list[TokenRow]: ...


class ExampleSteps:
    """From each step's pairs of a prompt's ids and its answer's."""

    def __init__(self, steps: Sequence[Sequence[tuple[list[int], list[int]]]]) -> None:
        self.steps = [[TokenRow(a + b, len(a)) for a, b in step] for step in steps]
        self.tokens: Sequence[int] = [sum(len(row.ids) for row in step) for step in self.steps]
        self.most_rows = max(map(len, self.steps))
        self.longest_row = max(len(row.ids) for step in self.steps for row in step)

    def rows(self, step: int) -> list[TokenRow]:
        return self.steps[step]


class _Trainer(Offline, SFTTrainer):
    pass


class _CpuTrainer(_Trainer):
    def compute_loss(self, model: Any, inputs: Any, num_items_in_batch: Any) -> torch.Tensor:
        return summed_loss(unwrapped(model), inputs) / num_items_in_batch


@dataclass(frozen=True)
class _Dealer:
    steps: Steps
    slots: int
    pad_id: int
    packs: bool

    def __call__(self, items: list[dict[str, int]]) -> dict[str, Any]:
        step, slot = divmod(items[0]["slot"], self.slots)
        # Neighbours in length share a micro-batch, which keeps any padding short.
        rows = sorted(self.steps.rows(step), key=lambda row: len(row.ids))
        rows = rows[slot * len(rows) // self.slots : (slot + 1) * len(rows) // self.slots]
        # Full rows of text have nothing to gain, and one shape suits compiled kernels.
        is_even = all(len(row.ids) == self.steps.longest_row and row.context == 1 for row in rows)
        return _packed(rows) if self.packs and not is_even else _padded(rows, self.pad_id)


def _packed(rows: list[TokenRow]) -> dict[str, Any]:
    ends = accumulate(len(row.ids) for row in rows)
    scored = [
        np.arange(end - len(row.ids) + row.context, end) - 1
        for row, end in zip(rows, ends, strict=True)
    ]
    packing = Packing.of_rows([row.ids for row in rows], np.concatenate(scored))
    targets = as_tensor(np.concatenate([row.ids[row.context :] for row in rows]))[None]
    # The trainer counts `shift_labels` only where it finds `labels` too.
    return packing.inputs() | {"shift_labels": targets, "labels": targets}


def _padded(rows: list[TokenRow], pad_id: int) -> dict[str, Any]:
    # An empty slot is all padding: every rank must still take part in every pass.
    shape = max(len(rows), 1), max((len(row.ids) for row in rows), default=2)
    ids, labels = np.full(shape, pad_id), np.full(shape, IGNORED)
    for index, row in enumerate(rows):
        ids[index, : len(row.ids)] = row.ids
        labels[index, row.context : len(row.ids)] = row.ids[row.context :]
    # Padding on the right is never attended to, so the causal kernel needs no mask.
    return {
        "input_ids": torch.from_numpy(ids),
        "labels": torch.from_numpy(labels),
        "position_ids": torch.arange(shape[1]).repeat(shape[0], 1),
    }


def train_supervised(run: TrainingRun, vocabulary: Vocabulary, steps: Steps) -> list[Row]:
    model = load_trainable(run, "supervised")
    rows_at_once = max(1, run.compute.micro_batch_tokens // steps.longest_row)
    accumulation = math.ceil(steps.most_rows / (rows_at_once * ranks.world_size()))
    slots = accumulation * ranks.world_size()
    config = SFTConfig(
        **trainer_arguments(run, len(steps.tokens)),
        per_device_train_batch_size=1,
        gradient_accumulation_steps=accumulation,
        train_sampling_strategy="sequential",
        dataset_kwargs={"skip_prepare_dataset": True},
        loss_type="nll",
        max_length=None,
        packing=False,
    )
    compiles = run.compute.kernels == "compile"
    if compiles:
        compile_layers(model)
    if run.compute.kernels == "liger":
        apply_liger(model)
    is_lone_cpu = config.use_cpu and ranks.world_size() == 1 and run.precision == "fp32"
    has_own_loss = is_lone_cpu and takes_packing(model) and not head_cap(model)
    trainer = (_CpuTrainer if has_own_loss else _Trainer)(
        model=model,
        args=config,
        train_dataset=Dataset.from_dict({"slot": range(len(steps.tokens) * slots)}),
        data_collator=_Dealer(
            steps, slots, vocabulary.pad_id, takes_packing(model) and not compiles
        ),
        processing_class=vocabulary.for_transformers(),
    )
    totals = list(accumulate(steps.tokens))

    def measure(state: Any, logs: dict[str, Any]) -> Row:
        return {"tokens": totals[state.global_step - 1]}

    return train(trainer, run, measure, totals[-1])
