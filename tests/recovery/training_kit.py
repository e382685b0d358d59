"""Training runs on the small study's arms."""

import json
from contextlib import contextmanager
from unittest.mock import patch

import torch
from safetensors.torch import load_file

from data_gen.examples import training_examples
from data_gen.problems import ProblemSettings
from recovery.cures.schedule import Meter, Schedule, make_schedule
from recovery.cures.stages import posttrain
from recovery.models.adapted import is_adapted
from recovery.models.families import FAMILIES, Family
from recovery.packing import attention
from recovery.steps.grpo import Grpo, shared_prompts
from recovery.steps.sft import Sft
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.models import load_model
from recovery.training.run import TrainingRun
from recovery.training.settings import Compute, Optimiser

PACKING_FAMILIES = [name for name, family in FAMILIES.items() if family.packs]
ARMS = ("subject", "comparator")
# Random weights give no signal, and a sweep would only take time.
UNTUNED_GRPO = {"learning_rates": 1e-5, "signal_groups": 0}
METHODS = {"sft": Sft(problems_per_step=8), "grpo": Grpo(problems_per_step=4, group_size=4)}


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


def stored_weights(folder):
    """An adapted model's are merged."""
    if is_adapted(folder):
        return {name: one.detach() for name, one in load_model(folder).named_parameters()}
    return load_file(folder / "model.safetensors")


def weight_distance(one, other):
    a, b = map(stored_weights, (one, other))
    assert a.keys() == b.keys()
    return max(float((a[name].float() - b[name].float()).abs().max()) for name in a)


def share_of_update_apart(one, other, start):
    """By norms. Where a gradient is all but zero, Adam turns rounding into a step of one weight."""
    a, b, before = map(stored_weights, (one, other, start))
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


def arm(small, name="subject"):
    return small.stage(f"pretrain.{name}") / "model"


def fit(small, method, out, name="subject", **changes):
    schedule = Schedule.load(small.stage(f"schedule.{method}.0"))
    return posttrain(training_run(arm(small, name), out, **changes), schedule, METHODS[method])


def schedule_for(small, budget, rollouts, per_step=8, **problems):
    settings = ProblemSettings(digits=[1], decimals=[0], list_length=3, **problems)
    return make_schedule(
        training_examples(settings, shots=0, wordings="probe", stem_share=0, seed=0),
        {name: Meter(Vocabulary.load(arm(small, name))) for name in ARMS},
        step_name="grpo",
        budget_tokens=budget,
        problems_per_update=per_step,
        rollouts=rollouts,
    )
