"""The weights that training updates and saves: adapters, bf16 and special tokens."""

import json

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from transformers import AutoModelForCausalLM, AutoTokenizer

from recovery.cures.schedule import Schedule
from recovery.cures.stages import posttrain
from recovery.models.files import ADAPTER_WEIGHTS
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.cpu_loss import summed_loss
from recovery.training.models import load_model
from recovery.training.rows import TokenRow, packed
from recovery.training.settings import Lora, Optimiser
from tests.recovery import tiny
from tests.recovery.training_kit import (
    METHODS,
    arm,
    fit,
    training_run,
    weight_distance,
)

pytestmark = pytest.mark.slow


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


@pytest.mark.parametrize(
    ("method", "train_embeddings"), [("sft", False), ("sft", True), ("grpo", True)]
)
def test_lora_stores_only_its_adapter(small, tmp_path, method, train_embeddings):
    lora = Lora(rank=2, train_embeddings=train_embeddings)
    fit(small, method, tmp_path, lora=lora, checkpoint_steps=(2,))
    before = AutoModelForCausalLM.from_pretrained(arm(small)).state_dict()
    after = load_model(tmp_path / "model")
    assert [one.name for one in (tmp_path / "model").rglob("*.safetensors")] == [ADAPTER_WEIGHTS]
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


def test_an_adapter_trained_in_bf16_is_saved_without_rounding(small, tmp_path):
    start = tmp_path / "start"
    AutoModelForCausalLM.from_pretrained(arm(small), dtype=torch.bfloat16).save_pretrained(start)
    Vocabulary.load(arm(small)).save(start)
    run = training_run(start, tmp_path / "out", precision="bf16", lora=Lora(), learning_rate=1e-6)
    posttrain(run, Schedule.load(small.stage("schedule.sft.0")), METHODS["sft"])
    before, after = (
        load_model(folder).model.layers[0].mlp.up_proj.weight
        for folder in (start, run.out / "model")
    )
    assert (after != before).float().mean() > 0.9
    assert (after.bfloat16() != before).float().mean() < 0.1


def test_a_pad_id_in_the_config_freezes_no_embedding_row(tmp_path):
    folder = tiny.save_model(tmp_path, tied=False)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"pad_token_id": 5}))
    model, ids = load_model(folder), torch.tensor([[5, 6, 7]])
    model(input_ids=ids, labels=ids).loss.backward()
    assert model.get_input_embeddings().weight.grad[5].abs().sum() > 0


@pytest.mark.parametrize("method", ["sft", "grpo"])
def test_by_default_training_leaves_alone_the_tokens_that_its_text_lacks(small, tmp_path, method):
    vocabulary, start = Vocabulary.load(arm(small)), load_model(arm(small))
    # Nothing encodes to a byte that has a twin, so it is neither read nor ever likely.
    lacking = vocabulary.backend.token_to_id("<0x31>")
    present = vocabulary.backend.token_to_id("1")

    def moved(name, epsilon):
        fit(small, method, tmp_path / name, optimiser=Optimiser(table_epsilon=epsilon))
        rows = (m.lm_head.weight for m in (load_model(tmp_path / name / "model"), start))
        return torch.sub(*rows).norm(dim=1)

    plain, default = moved("plain", 1e-8), moved("default", None)
    assert default[lacking] < 0.3 * plain[lacking]
    assert default[present] > 0.7 * plain[present]
