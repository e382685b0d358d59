"""Training that is stopped, or fails, and what it can go on from."""

import json
import os
import signal

import pytest
from transformers import AutoModelForCausalLM

from recovery import StageFailed
from recovery.compute import stops
from recovery.training.settings import Lora
from tests.recovery.training_kit import (
    fit,
    metrics,
    training_passes,
    weight_distance,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("method", "number", "lora"),
    [
        ("sft", signal.SIGTERM, None),
        ("grpo", signal.SIGUSR1, None),
        ("sft", signal.SIGINT, Lora(rank=2, train_embeddings=True)),
    ],
)
def test_a_run_stopped_by_a_signal_resumes_to_the_unbroken_result(
    small, tmp_path, method, number, lora
):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    expected = fit(small, method, whole, lora=lora, checkpoint_steps=(1,))
    with pytest.raises(stops.Stopped) as stop, stops.handled():
        fit(
            small,
            method,
            broken,
            lora=lora,
            checkpoint_steps=(1,),
            progress=lambda *_: os.kill(os.getpid(), number),
        )
    assert stop.value.number == number
    # A kill during a later save would leave such a torn checkpoint.
    (broken / "work" / "checkpoint-3").mkdir()
    with training_passes() as passes:
        assert fit(small, method, broken, lora=lora, checkpoint_steps=(1,)) == expected
    # GRPO makes no pass in an update without mixed rewards.
    assert len(passes) == sum(row.get("mixed_groups") != 0 for row in metrics(whole)[2:]) > 0
    assert metrics(broken) == metrics(whole)
    assert weight_distance(broken / "model", whole / "model") == 0
    assert weight_distance(broken / "checkpoints" / "1", whole / "checkpoints" / "1") == 0


def test_a_loss_that_is_not_finite_ends_the_run_and_leaves_a_good_checkpoint(small, tmp_path):
    with pytest.raises(StageFailed, match="not finite at step"):
        fit(small, "sft", tmp_path, learning_rate=1e30, compute={"checkpoint_minutes": 0})
    kept = list((tmp_path / "work").glob("checkpoint-*"))
    assert 1 <= len(kept) <= 2
    for folder in kept:
        assert all(
            w.isfinite().all() for w in AutoModelForCausalLM.from_pretrained(folder).parameters()
        )
    assert not (tmp_path / "model").exists()


def test_a_checkpoint_of_another_sharding_is_refused(small, tmp_path):
    marker = tmp_path / "work" / "checkpoint-1" / "whole.json"
    marker.parent.mkdir(parents=True)
    marker.write_text(json.dumps({"sharding": "8 process(es) on ZeRO-2", "rows": []}))
    with pytest.raises(StageFailed, match=r"ZeRO-2, and this is 1 process"):
        fit(small, "sft", tmp_path)
