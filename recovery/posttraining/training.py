"""One arm's run of a method: what `fit` is given."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from data_gen.base.errors import InputError, StageFailed
from data_gen.examples import Example
from recovery.compute.devices import device
from recovery.inference.loaded_model import LoadedModel
from recovery.posttraining.schedule import Cost, Schedule, encode_example, encode_passage
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.models import load_trainable, unwrapped
from recovery.training.parts import tables
from recovery.training.rows import ExampleSteps
from recovery.training.run import TrainingRun
from recovery.training.saving import save_trained
from recovery.training.stepwise import descend

if TYPE_CHECKING:
    from recovery.training.supervised import RowLoss

# From the arm's model, the step's number from 0 and its examples, the parts of the step's loss.
Losses = Callable[[Any, int, list[Example]], Iterable[torch.Tensor]]


@dataclass
class Training:
    run: TrainingRun
    schedule: Schedule
    vocabulary: Vocabulary
    cost: Cost
    # What `minimise` counted.
    totals: dict[str, Any] | None = None
    # The tokens that the arm and its teachers have read since the last step.
    _read: dict[str, int] = field(default_factory=lambda: {"tokens": 0})

    @cached_property
    def passages(self) -> list[list[list[int]]]:
        """The ids of each step's."""
        steps = self.schedule.passages
        return [[encode_passage(one, self.vocabulary) for one in step] for step in steps]

    def supervise(self, loss: "RowLoss | None" = None) -> dict[str, Any]:
        """Train on the right answers and on the passages."""
        from recovery.training.supervised import train_supervised

        vocabulary = self.vocabulary
        steps = [[encode_example(one, vocabulary) for one in s] for s in self.schedule.steps]
        rows = train_supervised(self.run, vocabulary, ExampleSteps(steps, self.passages), loss)
        taught = {"teacher_tokens": sum(row["teacher_read"] for row in rows)} if loss else {}
        return {"tokens": rows[-1]["tokens"]} | taught

    def encode(self, text: str) -> list[int]:
        """In the arm's own tokens."""
        return self.vocabulary.encode(text)

    def teacher(self, model: str | os.PathLike[str]) -> LoadedModel:
        """From a `Model` setting. What it reads is reported apart from the budget."""
        loaded = LoadedModel(Path(model), self.run.precision, "transformers", self.run.compute)
        self._count(loaded.network, "teacher_tokens")
        return loaded

    def minimise(self, losses: Losses) -> dict[str, Any]:
        """Train step by step, counting every token that the arm reads. A stopped run resumes."""
        if self.totals is not None:
            raise InputError("a method's `fit` may call `training.minimise` only once")
        model = load_trainable(self.run, "supervised").to(device())
        self._count(unwrapped(model), "tokens")

        def add_gradient(step: int, spent: int) -> dict[str, float]:
            total = 0.0
            is_bf16 = self.run.has_bf16_passes
            with torch.autocast(device(), torch.bfloat16, is_bf16, cache_enabled=False):
                for loss in losses(model, step, self.schedule.steps[step]):
                    with torch.autocast(device(), enabled=False):
                        loss.backward()
                    total += loss.item()
            read = dict(self._read)
            self._read.update(dict.fromkeys(read, 0))
            if spent + read["tokens"] > self.schedule.budget_tokens:
                raise StageFailed(
                    f"step {step + 1} would pass the budget of {self.schedule.budget_tokens:,} "
                    "tokens. The method's `cost` must give the most that a step can read."
                )
            return {"loss": total} | read

        self.totals = descend(
            self.run,
            model,
            add_gradient,
            len(self.schedule.steps),
            lambda out: save_trained(model, self.run, out),
            tables(unwrapped(model)),
            self.cost.answer_tokens,
        )
        return dict(self.totals)

    def _count(self, network: Any, key: str) -> None:
        def note(_: Any, arguments: Any, named: dict[str, Any]) -> None:
            given = (*arguments[:1], named.get("input_ids"), named.get("inputs_embeds"))
            rows, length = next(one for one in given if one is not None).shape[:2]
            mask = named.get("attention_mask")
            is_padded = isinstance(mask, torch.Tensor) and mask.ndim == 2
            self._read[key] += (
                int(mask[:, -length:].sum()) if is_padded and mask is not None else rows * length
            )

        self._read.setdefault(key, 0)
        network.base_model.register_forward_pre_hook(note, with_kwargs=True)
