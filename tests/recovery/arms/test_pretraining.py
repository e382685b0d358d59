"""Both arms see the same text, and learn from it as a plain loop does."""

from types import SimpleNamespace

import pytest
import torch
from transformers import AutoModelForCausalLM

from data_gen.corpus.ids import StepIds
from data_gen.corpus.shards import read_steps
from recovery.arms.pretraining import TextSteps, pretrain_arm
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.supervised import passes_a_step
from tests.recovery.training_kit import (
    ARMS,
    arm,
    metrics,
    plain_paths,
    share_of_update_apart,
    training_passes,
    training_run,
    weight_distance,
)

pytestmark = pytest.mark.slow


def test_both_arms_are_fed_the_same_text_at_every_step(small, tmp_path):
    fed = {}
    for name in ARMS:
        vocabulary = Vocabulary.load(arm(small, name))
        with training_passes() as passes:
            pretrain_arm(
                training_run(arm(small, name), tmp_path / name),
                small.stage(f"tokenize.{name}"),
                2000,
            )
        # Each step is one row here. The subject's tokenizer puts a space before each piece.
        fed[name] = [
            vocabulary.decode(one["input_ids"][0].tolist()).replace(" ", "") for one in passes
        ]
    steps = read_steps(small.stage("corpus"))
    text = ["".join(piece.text for piece in step).replace(" ", "") for step in steps]
    assert fed["subject"] == fed["comparator"] == text
    assert len(set(text)) == 3
    assert metrics(tmp_path / "comparator")[-1]["tokens"] == 3 * 600
    assert metrics(tmp_path / "subject")[-1]["tokens"] != 3 * 600


@pytest.mark.parametrize("micro_batch_tokens", [64, 200, 8192])
def test_pretraining_equals_a_plain_loop_on_the_token_mean(small, tmp_path, micro_batch_tokens):
    run = training_run(arm(small), tmp_path, {"micro_batch_tokens": micro_batch_tokens})
    pretrain_arm(run, small.stage("tokenize.subject"), 64)
    model = AutoModelForCausalLM.from_pretrained(arm(small))
    steps, table = StepIds(small.stage("tokenize.subject")), model.lm_head.weight
    groups = [
        {"params": [one for one in model.parameters() if one is not table]},
        {"params": [table], "eps": 1 / (3 * (len(steps[0]) - 1))},
    ]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.95), weight_decay=0)
    for step, (rate, logged) in enumerate(
        zip((1e-3, 7.5e-4, 2.5e-4), metrics(tmp_path), strict=True)
    ):
        ids = torch.tensor(steps[step].tolist())
        rows = [ids[start : start + 64] for start in range(0, len(ids) - 1, 63)]
        losses = [
            torch.nn.functional.cross_entropy(
                model(r[None]).logits[0, :-1], r[1:], reduction="none"
            )
            for r in rows
        ]
        loss = torch.cat(losses).mean()
        assert logged["loss"] == pytest.approx(loss.item(), rel=1e-4)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for group in optimiser.param_groups:
            group["lr"] = rate
        optimiser.step()
        optimiser.zero_grad()
    model.save_pretrained(tmp_path / "plain")
    assert share_of_update_apart(tmp_path / "model", tmp_path / "plain", arm(small)) < 2e-3
    assert weight_distance(tmp_path / "model", arm(small)) > 1e-3


@pytest.mark.parametrize(("processes", "passes"), [(8, 8), (16, 4)])
def test_a_step_of_h51_has_no_spare_pass(processes, passes):
    steps = TextSteps(SimpleNamespace(lengths=[256 * 2048 + 1]), 2048)
    assert passes_a_step(steps, 8192, processes, packs=True) == passes
    # Padded, the leftover ids would take a whole row's memory.
    assert passes_a_step(steps, 8192, processes, packs=False) == passes + 1


def test_leftover_ids_ride_with_a_pass_and_the_update_is_the_same(small, tmp_path):
    def passes_of(name):
        run = training_run(arm(small, "comparator"), tmp_path / name, {"micro_batch_tokens": 200})
        with training_passes() as passes:
            pretrain_arm(run, small.stage("tokenize.comparator"), 100)
        return [one["input_ids"].numel() for one in passes]

    assert passes_of("packed") == [207, 200, 200] * 3
    with plain_paths():
        assert len(passes_of("padded")) == 4 * 3
    models = tmp_path / "packed/model", tmp_path / "padded/model", arm(small, "comparator")
    assert share_of_update_apart(*models) < 2e-3


def test_compiled_layers_train_as_eager_ones_do(small, tmp_path, monkeypatch):
    # Tracing is what our code can break. Generating C++ would add a minute and check only torch.
    compile_, graphs = torch.nn.Module.compile, []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch.nn.Module, "compile", lambda self: compile_(self, backend=backend))
    for kernels in ("eager", "compile"):
        run = training_run(arm(small), tmp_path / kernels, {"kernels": kernels})
        pretrain_arm(run, small.stage("tokenize.subject"), 64)
    assert graphs
    models = (tmp_path / "compile/model", tmp_path / "eager/model", arm(small))
    assert share_of_update_apart(*models) < 2e-3
