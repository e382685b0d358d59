"""GRPO learns, and with shared prompts it equals stock TRL."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import numpy as np
import pytest
import torch
from trl import GRPOTrainer

from recovery.cures.schedule import Rollouts, Schedule
from recovery.cures.stages import posttrain
from recovery.inference.sampling import sample_each, sample_together
from recovery.steps.grpo import Grpo
from recovery.training.models import load_model
from recovery.training.settings import Lora
from tests.recovery.training_kit import (
    arm,
    metrics,
    plain_paths,
    recorded_rollouts,
    schedule_for,
    share_of_update_apart,
    training_passes,
    training_run,
    weight_distance,
)

pytestmark = pytest.mark.slow

METHOD = Grpo(problems_per_step=4, group_size=16, temperature=0.7)
VARIATIONS = {
    "full": {},
    "micro-batches": {"compute": {"micro_batch_tokens": 400, "activation_checkpointing": True}},
    "lora": {"lora": Lora(rank=2, train_embeddings=True)},
}


@dataclass
class Trained:
    out: Path
    facts: dict
    # For each update, this has the prompts and the rollouts that the fast path drew.
    drawn: list
    pass_tokens: list[int]


def fit(small, out, updates=None, **changes):
    schedule = Schedule.load(small.stage("schedule.grpo.0"))
    steps = (schedule.steps * 2)[:updates]
    schedule = replace(schedule, budget_tokens=10**6, rollouts=Rollouts(16, 2), steps=steps)
    run = training_run(arm(small, "comparator"), out, learning_rate=1e-5, **changes)
    with recorded_rollouts() as drawn, training_passes() as passes:
        facts = posttrain(run, schedule, METHOD)
    return Trained(out, facts, drawn, [one["input_ids"].numel() for one in passes])


@pytest.fixture(scope="module")
def fast(small, tmp_path_factory):
    """Return a function that trains a variation on the fast path, once."""
    return cache(lambda name: fit(small, tmp_path_factory.mktemp("fast"), **VARIATIONS[name]))


@pytest.fixture(scope="module")
def stock(small, fast, tmp_path_factory):
    """Return a function that trains a variation by stock TRL, once, on the fast path's rollouts."""

    @cache
    def train(name):
        replay = [(rollouts, None, None) for _, rollouts in fast(name).drawn]
        with plain_paths(), patch.object(GRPOTrainer, "_generate_single_turn", side_effect=replay):
            return fit(small, tmp_path_factory.mktemp("stock"), **VARIATIONS[name])

    return train


@pytest.mark.parametrize(
    ("name", "stock_name"), [("full", "full"), ("micro-batches", "full"), ("lora", "lora")]
)
def test_the_same_rollouts_give_stock_trls_weights_and_count(small, fast, stock, name, stock_name):
    ours, theirs = fast(name), stock(stock_name)
    assert ours.facts == theirs.facts
    tokens = ours.facts["tokens"]
    assert tokens == sum(len(ids) for update in ours.drawn for part in update for ids in part)
    mixed = [row["mixed_groups"] for row in metrics(ours.out)]
    assert min(mixed) == 0 and max(mixed) >= 0.5
    own, other, start = ours.out / "model", theirs.out / "model", arm(small, "comparator")
    assert weight_distance(own, other) < 1e-6
    assert weight_distance(own, start) > 2e-5
    assert share_of_update_apart(own, other, start) < 2e-3
    assert sum(ours.pass_tokens) < tokens / 10


def test_one_process_makes_no_idle_pass_and_keeps_within_its_room(small, fast, tmp_path):
    mixed = [row["mixed_groups"] for row in metrics(fast("full").out)]
    assert len(fast("full").pass_tokens) == sum(map(bool, mixed)) < len(mixed)
    room = max(fast("full").pass_tokens) - 1
    tight = fit(small, tmp_path, compute={"micro_batch_tokens": room})
    assert max(tight.pass_tokens) <= room and len(tight.pass_tokens) > sum(map(bool, mixed))
    assert weight_distance(tight.out / "model", fast("full").out / "model") < 1e-6


def test_micro_batches_change_no_rollout_and_the_seed_does(small, fast, tmp_path):
    assert fast("full").drawn == fast("micro-batches").drawn
    (reseeded,) = fit(small, tmp_path, updates=1, seed=1).drawn
    prompts, rollouts = fast("full").drawn[0]
    assert reseeded[0] == prompts
    assert reseeded[1] != rollouts


@torch.no_grad()
def test_rollouts_are_those_of_sampling_one_token_at_a_time(small):
    model = load_model(small.stage("base") / "model")
    prompts = [[40, 41, 42]] * 12 + [[40, 41]] * 4 + [[50]] * 4
    draws, stops = np.random.default_rng(0).random((20, 6)), set(range(0, 512, 4))
    expected = []
    for prompt, row in zip(prompts, draws, strict=True):
        ids = []
        for draw in row:
            chances = (model(torch.tensor([prompt + ids])).logits[0, -1] / 1.3).softmax(-1)
            ids.append(int((chances.double().cumsum(0) <= draw).sum()))
            if ids[-1] in stops:
                break
        expected.append(ids)
    for write in (sample_together, sample_each):
        assert write(model, prompts, draws, 1.3, lambda ids: ids[-1] in stops, [6] * 20) == expected
    limits = [1 + row % 6 for row in range(20)]
    shorter = [ids[:limit] for ids, limit in zip(expected, limits, strict=True)]
    for write in (sample_together, sample_each):
        assert write(model, prompts, draws, 1.3, lambda ids: ids[-1] in stops, limits) == shorter
    assert {1, 6} <= set(map(len, expected))


def test_reward_rises_under_grpo(small, tmp_path):
    # The same problems at every step, so that a rise is not the luck of easier ones.
    first = schedule_for(small, 4000, Rollouts(16, 0), formats=["symbolic"])
    schedule = replace(first, budget_tokens=100_000, steps=first.steps[:1] * 25)
    run = training_run(arm(small, "comparator"), tmp_path, learning_rate=5e-3)
    facts = posttrain(run, schedule, Grpo(problems_per_step=8, group_size=16))
    rewards = [row["reward"] for row in metrics(tmp_path)]
    assert fmean(rewards[-5:]) > 2 * fmean(rewards[:3]) > 0
    assert facts["mixed_groups"] > 0.05
