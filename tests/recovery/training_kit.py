"""Training runs on the small study's arms."""

import json
from contextlib import contextmanager
from unittest.mock import patch

import torch
from safetensors.torch import load_file

from recovery.methods.grpo import shared_prompts
from recovery.models.families import FAMILIES, Family
from recovery.packing import attention
from recovery.training.run import TrainingRun
from recovery.training.settings import Compute, Optimiser

PACKING_FAMILIES = [name for name, family in FAMILIES.items() if family.packs]


def training_run(model, out, compute=None, **changes):
    out.mkdir(exist_ok=True)
    defaults = {
        "name": "test",
        "optimiser": Optimiser(warmup_share=0),
        "learning_rate": 1e-3,
        "logs": out / "logs",
        "seed": 0,
        "precision": "fp32",
        "progress": lambda done, total: None,
    }
    return TrainingRun(model=model, out=out, compute=Compute(**compute or {}), **defaults | changes)


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def weight_distance(one, other):
    a, b = (load_file(folder / "model.safetensors") for folder in (one, other))
    assert a.keys() == b.keys()
    return max(float((a[name].float() - b[name].float()).abs().max()) for name in a)


def share_of_update_apart(one, other, start):
    """By norms. Where a gradient is all but zero, Adam turns rounding into a step of one weight."""
    a, b, before = (load_file(folder / "model.safetensors") for folder in (one, other, start))
    assert a.keys() == b.keys()
    apart, moved = (sum((a[n] - base[n]).square().sum() for n in a) for base in (b, before))
    return float(apart / moved) ** 0.5


@contextmanager
def training_passes():
    """The arguments of every pass with gradients through a model's backbone."""
    from transformers import Qwen2Model

    passes, forward = [], Qwen2Model.forward

    def spy(self, *arguments, **named):
        if torch.is_grad_enabled():
            passes.append(named)
        return forward(self, *arguments, **named)

    Qwen2Model.forward = spy
    try:
        yield passes
    finally:
        Qwen2Model.forward = forward


def plain_paths():
    """Treat every model as one of a family that has no fast path."""
    return patch.object(attention, "family_of", lambda _: Family())


@contextmanager
def recorded_rollouts():
    """Each step's prompts and rollouts, on the fast path."""
    steps, sample = [], shared_prompts.sample

    def record(model, prompts, *more):
        steps.append((prompts, sample(model, prompts, *more)))
        return steps[-1][1]

    with patch.object(shared_prompts, "sample", record):
        yield steps
