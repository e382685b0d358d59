import json
import os
import signal
from dataclasses import replace
from statistics import fmean
from types import SimpleNamespace

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from transformers import AutoModelForCausalLM, AutoTokenizer

from data_gen.corpus.ids import StepIds
from data_gen.corpus.shards import read_steps
from data_gen.examples import training_examples
from data_gen.problems import ProblemSettings
from recovery import InputError, StageFailed
from recovery.arms.pretraining import TextSteps, pretrain_arm
from recovery.compute import stops
from recovery.methods.grpo import Grpo
from recovery.methods.sft import Sft
from recovery.posttraining.method import posttrain
from recovery.posttraining.schedule import Meter, Rollouts, Schedule, encode_example, make_schedule
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.cpu_loss import summed_loss
from recovery.training.models import load_model
from recovery.training.rows import TokenRow, packed
from recovery.training.settings import Lora
from recovery.training.supervised import passes_a_step
from tests.recovery import tiny
from tests.recovery.training_kit import (
    metrics,
    plain_paths,
    recorded_rollouts,
    share_of_update_apart,
    training_passes,
    training_run,
    weight_distance,
)

pytestmark = pytest.mark.slow

ARMS = ("subject", "comparator")
METHODS = {"sft": Sft(problems_per_step=8), "grpo": Grpo(problems_per_step=4, group_size=4)}


def arm(small, name="subject"):
    return small.stage(f"pretrain.{name}") / "model"


def fit(small, method, out, name="subject", **changes):
    schedule = Schedule.load(small.stage(f"schedule.{method}.0"))
    return posttrain(training_run(arm(small, name), out, **changes), schedule, METHODS[method])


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
    optimiser = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), weight_decay=0)
    steps = StepIds(small.stage("tokenize.subject"))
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
        optimiser.param_groups[0]["lr"] = rate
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


@pytest.mark.parametrize("weights", [(1, 1), (0.5, 2)])
def test_the_fused_loss_in_bf16_has_the_gradient_of_the_plain_one(tmp_path, weights):
    model = load_model(tiny.save_model(tmp_path))
    rows = [TokenRow([n % 50 for n in range(200)], 1, weight) for weight in weights]
    ids = torch.tensor(rows[0].ids)
    with torch.autocast("cpu", torch.bfloat16):
        logits = model(ids[None]).logits[0, :-1].float()
        plain = torch.nn.functional.cross_entropy(logits, ids[1:], reduction="sum") * sum(weights)
        fused = summed_loss(model, packed(rows))
    assert (fused.dtype, fused.item()) == (torch.float32, pytest.approx(plain.item(), rel=1e-3))
    found, expected = (torch.autograd.grad(one, list(model.parameters())) for one in (fused, plain))
    assert all((a - b).norm() < 0.03 * b.norm() for a, b in zip(found, expected, strict=True))


@pytest.mark.parametrize("name", ARMS)
def test_a_recount_of_the_tokens_fed_to_sft_matches_the_budgets_count(small, tmp_path, name):
    with training_passes() as passes:
        facts = fit(small, "sft", tmp_path, name, compute={"micro_batch_tokens": 300})
    assert len(passes) > facts["steps"]
    assert sum(one["input_ids"].numel() for one in passes) == facts["tokens"]
    assert 3000 < facts["tokens"] <= 6000


@pytest.mark.parametrize("name", ARMS)
def test_a_recount_of_the_tokens_fed_to_stock_grpo_matches_the_budgets_count(small, tmp_path, name):
    """test_shared_grpo.py shows that the fast path has the same count."""
    with plain_paths(), training_passes() as passes:
        facts = fit(small, "grpo", tmp_path, name, compute={"micro_batch_tokens": 300})
    assert len(passes) > facts["steps"]
    assert sum(int(one["attention_mask"].sum()) for one in passes) == facts["tokens"]
    assert 3000 < facts["tokens"] <= 6000


@pytest.mark.parametrize("name", ARMS)
def test_grpo_rolls_out_the_schedules_prompts_in_order_in_the_arms_own_ids(small, tmp_path, name):
    with recorded_rollouts() as steps:
        fit(small, "grpo", tmp_path, name)
    vocabulary = Vocabulary.load(arm(small, name))
    assert [prompts for prompts, _ in steps] == [
        [vocabulary.encode(example.prompt) for example in step for _ in range(4)]
        for step in Schedule.load(small.stage("schedule.grpo.0")).steps
    ]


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


def schedule_for(small, budget, rollouts, per_step=8, **problems):
    settings = ProblemSettings(digits=[1], decimals=[0], list_length=3, **problems)
    return make_schedule(
        training_examples(settings, shots=0, wordings="probe", stem_share=0, seed=0),
        {name: Meter(Vocabulary.load(arm(small, name))) for name in ARMS},
        method="grpo",
        budget_tokens=budget,
        problems_per_step=per_step,
        rollouts=rollouts,
    )


def test_reward_rises_under_grpo(small, tmp_path):
    # The same problems at every step, so that a rise is not the luck of easier ones.
    first = schedule_for(small, 4000, Rollouts(16, 0), formats=["symbolic"])
    schedule = replace(first, budget_tokens=100_000, steps=first.steps[:1] * 25)
    run = training_run(arm(small, "comparator"), tmp_path, learning_rate=5e-3)
    facts = posttrain(run, schedule, Grpo(problems_per_step=8, group_size=16))
    rewards = [row["reward"] for row in metrics(tmp_path)]
    assert fmean(rewards[-5:]) > 2 * fmean(rewards[:3]) > 0
    assert facts["mixed_groups"] > 0.05


@pytest.mark.parametrize("rollouts", [None, Rollouts(4, 2)])
@pytest.mark.parametrize("budget", [2000, 5003, 9000])
def test_a_schedule_is_the_longest_that_the_dearer_arm_can_afford(small, budget, rollouts):
    steps = len(schedule_for(small, budget, rollouts).steps)
    longer = schedule_for(small, 2 * budget + 2000, rollouts).steps

    def worst(count, name):
        vocabulary = Vocabulary.load(arm(small, name))
        encoded = [encode_example(one, vocabulary) for step in longer[:count] for one in step]
        if rollouts is None:
            return sum(len(prompt + answer) for prompt, answer in encoded)
        limit = max(len(answer) for _, answer in encoded) + 2
        return sum(4 * (len(prompt) + limit) for prompt, _ in encoded)

    assert max(worst(steps, a) for a in ARMS) <= budget < max(worst(steps + 1, a) for a in ARMS)


def test_a_schedule_that_an_arm_cannot_afford_is_refused(small, tmp_path):
    schedule = replace(Schedule.load(small.stage("schedule.sft.0")), budget_tokens=1000)
    with pytest.raises(InputError, match="budget of 1,000"):
        posttrain(training_run(arm(small), tmp_path), schedule, METHODS["sft"])


@pytest.mark.parametrize(
    ("method", "train_embeddings"), [("sft", False), ("sft", True), ("grpo", True)]
)
def test_lora_leaves_a_plain_merged_model(small, tmp_path, method, train_embeddings):
    lora = Lora(rank=2, train_embeddings=train_embeddings)
    fit(small, method, tmp_path, lora=lora, checkpoint_steps=(2,))
    before = AutoModelForCausalLM.from_pretrained(arm(small)).state_dict()
    after = AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    changed = {n for n, weight in after.state_dict().items() if not weight.equal(before[n])}
    assert "model.layers.0.mlp.up_proj.weight" in changed
    assert "model.norm.weight" not in changed
    assert ("model.embed_tokens.weight" in changed) == train_embeddings
    assert after.lm_head.weight is after.model.embed_tokens.weight
    assert weight_distance(tmp_path / "model", tmp_path / "checkpoints" / "1") > 0


def test_a_posttrained_model_keeps_the_arms_ids_and_stop_tokens(small):
    folder = small.stage("grpo.subject.0") / "model"
    text = " Ala ma 12 żółwi\nA: -5"
    assert AutoTokenizer.from_pretrained(folder).encode(text) == Vocabulary.load(arm(small)).encode(
        text
    )
    for name in ("config.json", "generation_config.json"):
        assert json.loads((folder / name).read_text())["eos_token_id"] == 2


def test_bf16_keeps_updates_too_small_for_bf16_weights(small, tmp_path):
    seen = []
    hook = register_optimizer_step_pre_hook(
        lambda optimiser, *_: seen.append(optimiser.param_groups[0]["params"][0].dtype)
    )
    fit(small, "sft", tmp_path, precision="bf16")
    hook.remove()
    assert set(seen) == {torch.float32}
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "model").dtype == torch.bfloat16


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
    assert len(passes) == expected["steps"] - 2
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


def test_an_adapter_trained_in_bf16_is_saved_without_rounding(small, tmp_path):
    start = tmp_path / "start"
    AutoModelForCausalLM.from_pretrained(arm(small), dtype=torch.bfloat16).save_pretrained(start)
    Vocabulary.load(arm(small)).save(start)
    run = training_run(start, tmp_path / "out", precision="bf16", lora=Lora(), learning_rate=1e-6)
    posttrain(run, Schedule.load(small.stage("schedule.sft.0")), METHODS["sft"])
    before, after = (
        AutoModelForCausalLM.from_pretrained(folder).model.layers[0].mlp.up_proj.weight
        for folder in (start, run.out / "model")
    )
    assert (after != before).float().mean() > 0.9
    assert (after.bfloat16() != before).float().mean() < 0.1


def test_a_checkpoint_of_another_sharding_is_refused(small, tmp_path):
    marker = tmp_path / "work" / "checkpoint-1" / "whole.json"
    marker.parent.mkdir(parents=True)
    marker.write_text(json.dumps({"sharding": "8 process(es) on ZeRO-2", "rows": []}))
    with pytest.raises(StageFailed, match=r"ZeRO-2, and this is 1 process"):
        fit(small, "sft", tmp_path)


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


def test_a_pad_id_in_the_config_freezes_no_embedding_row(tmp_path):
    folder = tiny.save_model(tmp_path, tied=False)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"pad_token_id": 5}))
    model, ids = load_model(folder), torch.tensor([[5, 6, 7]])
    model(input_ids=ids, labels=ids).loss.backward()
    assert model.get_input_embeddings().weight.grad[5].abs().sum() > 0
