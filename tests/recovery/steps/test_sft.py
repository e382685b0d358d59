"""Packed SFT against padded rows and against a loss worked out directly."""

from statistics import fmean

import pytest
import torch
from transformers import AutoModelForCausalLM

from recovery.cures.schedule import Schedule, encode_example
from recovery.tokens.vocabulary import Vocabulary
from tests.recovery.training_kit import (
    arm,
    fit,
    metrics,
    plain_paths,
    share_of_update_apart,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("recompute", [False, True])
def test_packed_sft_equals_padded_sft(small, tmp_path, recompute):
    fit(small, "sft", tmp_path / "packed", compute={"activation_checkpointing": recompute})
    with plain_paths():
        fit(small, "sft", tmp_path / "padded")
    pairs = zip(metrics(tmp_path / "packed"), metrics(tmp_path / "padded"), strict=True)
    assert all(one == pytest.approx(other, rel=1e-4) for one, other in pairs)
    assert (
        share_of_update_apart(tmp_path / "packed/model", tmp_path / "padded/model", arm(small))
        < 2e-3
    )


def test_sft_learns_from_answers_only(small, tmp_path):
    fit(small, "sft", tmp_path)
    model, vocabulary = (
        AutoModelForCausalLM.from_pretrained(arm(small)),
        Vocabulary.load(arm(small)),
    )
    losses = []
    for example in Schedule.load(small.stage("schedule.sft.0")).steps[0]:
        prompt, answer = encode_example(example, vocabulary)
        assert vocabulary.decode(answer) == example.completion + "\n\n"
        logits = model(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1]
        losses += torch.nn.functional.cross_entropy(
            logits, torch.tensor(answer), reduction="none"
        ).tolist()
    assert metrics(tmp_path)[0]["loss"] == pytest.approx(fmean(losses), rel=1e-4)
