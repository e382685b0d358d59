"""Training runs on the small study's arms."""

import json
from contextlib import contextmanager

import torch
from safetensors.torch import load_file

from recovery.training.run import TrainingRun
from recovery.training.settings import Compute, Optimiser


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
