"""The methods that read text, but for distillation; and replay in SFT and GRPO."""

from dataclasses import replace
from itertools import chain

import pytest
import torch
from pydantic import ValidationError
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from recovery.cures.schedule import Schedule, encode_example, encode_passage
from recovery.cures.stages import prepared
from recovery.cures.step import meter_of
from recovery.inference.engines import load_language_model
from recovery.machine.small_runs import first_gradient
from recovery.steps.frequencies import Frequencies
from recovery.steps.grpo import Grpo
from recovery.steps.grpo.trainer import make_trainer, train_grpo
from recovery.steps.rows import Rows
from recovery.steps.sft import Sft
from recovery.steps.text import TextTraining
from recovery.tokens.counterparts import new_ids
from recovery.training.models import load_model
from recovery.training.trained_layers import untie
from tests.recovery.repair_kit import fit, schedule_of, supply, swap, write_texts
from tests.recovery.training_kit import (
    metrics,
    recorded_rollouts,
    share_of_update_apart,
    training_run,
)

EMBEDDINGS, HEAD = "model.embed_tokens.weight", "lm_head.weight"


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    original, swapped = swap(folder, layers=3)
    return original, swapped, supply(original, swapped, write_texts(folder))


def moves(before, after):
    old, new = (load_file(one / "model.safetensors") for one in (before, after))
    return {name: (one - old.get(name, old[EMBEDDINGS])).abs() for name, one in new.items()}


def nats(model, prompt, answer):
    ids = torch.tensor([prompt + answer])
    return torch.nn.functional.cross_entropy(
        model(ids).logits[0, len(prompt) - 1 : -1], ids[0, len(prompt) :], reduction="sum"
    )


@pytest.mark.parametrize("budget", [5, 399, 2000])
def test_text_fills_the_budget_and_a_saved_schedule_reads_back(pair, tmp_path, budget):
    method = TextTraining(step_tokens=100)
    schedule = schedule_of(method, pair[2], budget)
    assert budget - 12 <= schedule.cost(meter_of(method, pair[2].subject)).tokens <= budget
    assert len(schedule.steps) == len(schedule.passages) == -(-budget // 100)
    schedule.save(tmp_path)
    assert Schedule.load(tmp_path) == schedule


@pytest.mark.parametrize(("layers", "trained"), [(None, {0, 1, 2}), (1, {0, 2}), (0, set())])
def test_only_the_chosen_parts_move_and_the_tables_at_their_own_rate(
    pair, tmp_path, layers, trained
):
    _, swapped, text = pair
    tables = {"table_learning_rate": 0.01, "table_epsilon": 1e-8, "untie": layers == 1}
    method = TextTraining(trained_layers=layers, warmup_share=0, **tables)
    fit(method, swapped, schedule_of(method, text, 200), tmp_path)
    moved = {
        name: float(one.max())
        for name, one in moves(swapped, tmp_path / "model").items()
        if one.any()
    }
    assert {int(name.split(".")[2]) for name in moved if ".layers." in name} == trained
    assert (HEAD in moved, "model.norm.weight" in moved) == (method.untie, layers != 0)
    # Adam's first step is the rate.
    assert moved == pytest.approx(
        {name: 0.01 if name in (HEAD, EMBEDDINGS) else 1e-4 for name in moved}, rel=0.02
    )
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    assert torch.equal(loaded.lm_head.weight, loaded.model.embed_tokens.weight) != method.untie


def test_the_default_epsilon_for_the_tables_spares_the_tokens_that_the_text_lacks(pair, tmp_path):
    _, swapped, text = pair
    moved = []
    for epsilon in (1e-8, None):
        method = TextTraining(table_epsilon=epsilon, untie=True, warmup_share=0)
        (out := tmp_path / str(epsilon)).mkdir()
        fit(method, swapped, schedule_of(method, text, 200), out)
        moved.append(moves(swapped, out / "model"))
    plain, spared = (one[HEAD].mean(1) for one in moved)
    # The run predicts under 200 tokens, so its epsilon is about 0.005.
    assert spared.median() < plain.median() / 5
    assert spared.max() > 5 * spared.median()
    assert all(
        torch.equal(one, moved[1][name]) for name, one in moved[0].items() if ".layers." in name
    )


@pytest.mark.parametrize(
    "compute", [{}, {"micro_batch_tokens": 1}, {"plain_paths": ["supervised"]}]
)
def test_replayed_text_has_its_share_of_the_tokens_and_of_the_loss(pair, tmp_path, compute):
    _, swapped, text = pair
    method = Sft(replay_share=0.4, problems_per_step=4, shots=1, warmup_share=0)
    schedule = schedule_of(method, text, 3000)
    cost = schedule.cost(meter_of(method, text.subject))
    assert cost.text_tokens / cost.tokens == pytest.approx(0.4, abs=0.03)
    first = replace(schedule, steps=schedule.steps[:1], passages=schedule.passages[:1])
    with first_gradient() as found:
        facts = fit(method, swapped, first, tmp_path, compute=compute, longest_gradient=1e9)
    passages = [encode_passage(one, text.subject) for one in first.passages[0]]
    kinds = (
        [encode_example(one, text.subject) for one in first.steps[0]],
        [(ids[:1], ids[1:]) for ids in passages],
    )
    model, loss = load_model(swapped), 0
    for rows in kinds:
        share = sum(len(a + b) for a, b in rows) / facts["tokens"]
        loss += share * sum(nats(model, *row) for row in rows) / sum(len(b) for _, b in rows)
    loss.backward()
    assert metrics(tmp_path)[0]["loss"] == pytest.approx(loss.item(), rel=1e-3)
    expected = torch.cat([one.grad.flatten() for one in model.parameters()])
    torch.testing.assert_close(found[0].sort().values, expected.sort().values, atol=1e-5, rtol=1e-3)


def grpo(pair, out, replayed=None, compute=None, **keys):
    """Train with a reward that mixes some groups and not others."""
    _, swapped, text = pair
    method = Grpo(problems_per_step=4, group_size=2, shots=0, warmup_share=0, **keys)
    schedule = schedule_of(method, text, 1500)
    training = prepared(training_run(swapped, out, compute, optimiser=method), schedule, method)

    use = replace(method.parts.rollouts, temperature=0.7, reward=lambda _, one: one.ids[0] % 2)
    trainer = make_trainer(
        training, use, kl_weight=method.kl_weight, replay_share=method.replay_share
    )
    if replayed:
        trainer._generate_single_turn = lambda *_, **__: (replayed.pop(0)[1], None, None)
    return train_grpo(trainer, training), training


@pytest.mark.slow
def test_grpo_with_a_kl_term_and_replay_is_the_same_on_both_paths(pair, tmp_path):
    keys = {"kl_weight": 5, "replay_share": 0.2}
    with recorded_rollouts() as steps:
        facts, training = grpo(pair, tmp_path / "fast", **keys)
    rolled = sum(len(ids) for step in steps for ids in chain(*step))
    assert facts["tokens"] == rolled + training.cost.text_tokens <= 1500
    assert facts["teacher_tokens"] == rolled
    assert 0 < facts["mixed_groups"] < 1
    assert metrics(tmp_path / "fast")[-1]["kl"] > 1e-4
    plainly = {"plain_paths": ["grpo"], "micro_batch_tokens": 80}
    grpo(pair, tmp_path / "plain", list(steps), plainly, **keys)
    grpo(pair, tmp_path / "free", list(steps), replay_share=0.2)
    fast, plain, free = (tmp_path / name / "model" for name in ("fast", "plain", "free"))
    assert share_of_update_apart(fast, plain, pair[1]) < 2e-3
    assert share_of_update_apart(fast, free, pair[1]) > 0.1


@pytest.mark.slow
def test_grpos_replay_is_the_mean_loss_on_the_steps_passages(pair, tmp_path):
    _, swapped, text = pair
    method = Grpo(problems_per_step=2, group_size=2, shots=0, replay_share=0.6, temperature=0.5)
    schedule = schedule_of(method, text, 700)
    fit(method, swapped, schedule, tmp_path, compute={"micro_batch_tokens": 1})
    rows, model = (
        [encode_passage(one, text.subject) for one in schedule.passages[0]],
        load_model(swapped),
    )
    mean = sum(nats(model, ids[:1], ids[1:]) for ids in rows) / sum(len(ids) - 1 for ids in rows)
    # No rollout of this model is right, so the policy adds nothing.
    assert metrics(tmp_path)[0]["loss"] == pytest.approx(0.6 * mean.item(), rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_rows_fits_every_new_row_and_nothing_else(tmp_path, family):
    original, swapped = swap(tmp_path, family)
    text = supply(original, swapped, write_texts(tmp_path))
    method = Rows(teacher=str(original), step_tokens=200, learning_rates=0.02, depth=0.5)
    schedule, calls = schedule_of(method, text, 9000), []
    hook = torch.nn.modules.module.register_module_forward_hook(
        lambda module, *_: calls.append(getattr(module, "layer_idx", None))
    )
    facts = fit(method, swapped, schedule, tmp_path / "out")
    hook.remove()
    new, moved = new_ids(text.original, text.subject), moves(swapped, tmp_path / "out" / "model")
    assert [name for name, one in moved.items() if one.any()] == [EMBEDDINGS] and HEAD in moved
    rows = moved[EMBEDDINGS].any(dim=1).nonzero().flatten().tolist()
    assert set(rows) <= set(new) and len(rows) == facts["fitted_rows"] >= 0.95 * len(new)
    assert set(calls) == {None, 0}
    first = replace(schedule, steps=schedule.steps[:1], passages=schedule.passages[:1])
    fit(method, tmp_path / "out" / "model", first, tmp_path / "again")
    assert metrics(tmp_path / "again")[0]["loss"] < 0.95 * metrics(tmp_path / "out")[0]["loss"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "shape"), [("llama", {}), ("granite", {}), ("phi", {"tied": False})]
)
def test_frequencies_gives_changed_tokens_their_share_of_the_predictions(tmp_path, family, shape):
    original, swapped = swap(tmp_path, family, **shape)
    weights = load_model(swapped)
    # As in a trained model, the hidden states share a large mean.
    weights.model.embed_tokens.weight.data[:, 0] = 8
    if not shape:
        untie(weights)
    weights.save_pretrained(swapped)
    text, method = supply(original, swapped, write_texts(tmp_path)), Frequencies()
    schedule = replace(schedule_of(method, text, 1500), notes=method.parts.text.notes(text))
    fit(method, swapped, schedule, tmp_path / "out")
    ids, shares = map(list, zip(*schedule.notes["shares"], strict=True))
    moved = moves(swapped, tmp_path / "out" / "model")
    (name,) = (name for name, one in moved.items() if one.any())
    assert moved[name].view(len(moved[name]), -1).any(dim=1).nonzero().flatten().tolist() == sorted(
        ids
    )
    assert not set(text.subject.pieces([b"7"])[0]) & set(ids)
    model = load_language_model(tmp_path / "out" / "model", "fp32", "transformers").model
    rows = [torch.tensor([encode_passage(one, text.subject)]) for one in chain(*schedule.passages)]
    found = torch.cat([model(row).logits[0, :-1].softmax(-1) for row in rows]).mean(0)[ids]
    assert (found - torch.tensor(shares)).abs().sum() < 0.1 * sum(shares)


def test_a_key_without_effect_is_refused():
    with pytest.raises(ValidationError) as refusal:
        Frequencies(learning_rates=1e-3)
    (error,) = refusal.value.errors()
    assert (error["type"], error["loc"]) == ("extra_forbidden", ("learning_rates",))
