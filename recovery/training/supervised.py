"""Next-token training on steps of any size, through TRL's SFTTrainer.

A data set item is a whole micro-batch. Each step's rows are dealt into as many items as the largest
step needs, so the loss is the mean over a step's tokens, however many ranks and passes share it.
"""

import math
import sys
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Protocol

import torch
from datasets import Dataset
from trl import SFTConfig, SFTTrainer

from recovery.compute import ranks
from recovery.packing.attention import takes_packing
from recovery.packing.head import head_cap
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.cpu_loss import summed_loss
from recovery.training.loop import Offline, Row, TablesApart, train, trainer_arguments
from recovery.training.models import apply_liger, compile_layers, load_trainable, unwrapped
from recovery.training.rows import ExampleSteps, Steps, TokenRow, packed, padded
from recovery.training.run import TrainingRun


class RowLoss(Protocol):
    """In the place of the next-token loss."""

    # The most tokens that it can take at once.
    room: int

    def __call__(self, trainer: Any, model: Any, rows: list[TokenRow]) -> torch.Tensor:
        """Summed over the predicted tokens."""

    def counts(self) -> Row:
        """What to log of the step that has just ended. Every rank asks."""


class _Trainer(Offline, TablesApart, SFTTrainer):
    # TRL's own loss gathers figures from every rank, so all must take it or none.
    weighs: bool = False
    row_loss: RowLoss | None = None

    def compute_loss(self, model: Any, inputs: Any, num_items_in_batch: Any) -> torch.Tensor:
        if self.row_loss:
            summed = self.row_loss(self, model, inputs["rows"])
        elif self.weighs:
            weights = inputs.pop("weights", 1)
            out = model(**inputs | {"use_cache": False}, fused_lm_head=True)
            summed = -(out.log_probs * weights).sum()
        else:
            return super().compute_loss(model, inputs, num_items_in_batch=num_items_in_batch)
        # The ranks' gradients are averaged.
        return summed * ranks.world_size() / num_items_in_batch


class _CpuTrainer(_Trainer):
    def compute_loss(self, model: Any, inputs: Any, num_items_in_batch: Any) -> torch.Tensor:
        with self.accelerator.autocast():
            return summed_loss(unwrapped(model), inputs) / num_items_in_batch


@dataclass(frozen=True)
class _Dealer:
    steps: Steps
    slots: int
    pad_id: int
    packs: bool
    gives_rows: bool

    def __call__(self, items: list[dict[str, int]]) -> dict[str, Any]:
        step, slot = divmod(items[0]["slot"], self.slots)
        # Neighbours in length share a micro-batch, which keeps any padding short.
        rows = sorted(self.steps.rows(step), key=lambda row: len(row.ids))
        # Rounded up, so that a row too many goes with the shortest ones.
        first, end = (-(-n * len(rows) // self.slots) for n in (slot, slot + 1))
        rows = rows[first:end]
        # Full rows of text have nothing to gain, and one shape suits compiled kernels.
        is_even = all(len(row.ids) == self.steps.longest_row and row.context == 1 for row in rows)
        inputs = packed(rows) if self.packs and not is_even else padded(rows, self.pad_id)
        return inputs | ({"rows": rows} if self.gives_rows else {})


def passes_a_step(steps: Steps, room: int, processes: int, *, packs: bool) -> int:
    """On each rank. The few ids that overlapping windows leave over ride with another pass."""
    rides = packs and steps.last_row <= room // 16
    rows_at_once = max(1, room // steps.longest_row)
    return max(1, math.ceil((steps.most_rows - rides) / (rows_at_once * processes)))


def train_supervised(
    run: TrainingRun, vocabulary: Vocabulary, steps: Steps, loss: RowLoss | None = None
) -> list[Row]:
    model = load_trainable(run, "supervised")
    room = min(run.compute.micro_batch_tokens, loss.room if loss else sys.maxsize)
    compiles = run.compute.kernels == "compile"
    packs = takes_packing(model) and not compiles
    accumulation = passes_a_step(steps, room, ranks.world_size(), packs=packs)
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
    if compiles:
        compile_layers(model)
    if run.compute.kernels == "liger":
        apply_liger(model)
    is_lone_cpu = config.use_cpu and ranks.world_size() == 1
    has_own_loss = is_lone_cpu and takes_packing(model) and not head_cap(model) and not loss
    trainer = (_CpuTrainer if has_own_loss else _Trainer)(
        model=model,
        args=config,
        train_dataset=Dataset.from_dict({"slot": range(len(steps.tokens) * slots)}),
        data_collator=_Dealer(steps, slots, vocabulary.pad_id, packs, bool(loss)),
        processing_class=vocabulary.for_transformers(),
    )
    # Steps are alike, so the first stands for all.
    predicted = sum(len(row.ids) - row.context for row in steps.rows(0)) * len(steps.tokens)
    trainer.table_options, trainer.row_loss = run.table_options(predicted), loss
    trainer.weighs = isinstance(steps, ExampleSteps) and any(
        row.weight != 1 for step in steps.steps for row in step
    )
    totals = list(accumulate(steps.tokens))

    def measure(state: Any, logs: dict[str, Any]) -> Row:
        return {"tokens": totals[state.global_step - 1]} | (loss.counts() if loss else {})

    return train(trainer, run, measure, totals[-1])
