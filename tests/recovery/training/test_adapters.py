"""LoRA on frozen weights of their stored precision, held equal to PEFT's plain path."""

import shutil
from dataclasses import replace

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from data_gen.base.errors import InputError
from recovery.compute import devices
from recovery.models.adapted import plain_and_adapters
from recovery.tokens.vocabulary import Vocabulary
from recovery.training import frozen_layers
from recovery.training.models import load_answering, load_trainable
from recovery.training.rows import ExampleSteps
from recovery.training.saving import PlainFolder, save_trained
from recovery.training.settings import Lora
from recovery.training.supervised import train_supervised
from tests.recovery import tiny
from tests.recovery.training_kit import PACKING_FAMILIES, training_run

IDS = torch.arange(5, 45).view(2, 20)


def stored_in_bf16(folder, family="qwen2", **shape):
    tiny.save_model(folder, family, width=24, **shape)
    tiny.shake(folder)
    path = folder / "model.safetensors"
    save_file({n: one.bfloat16() for n, one in load_file(path).items()}, path, {"format": "pt"})
    return folder


def shaken(model, size=0.05):
    """A new adapter changes nothing, which would hide its loss."""
    generator = torch.Generator().manual_seed(0)
    for weight in (one for one in model.parameters() if one.requires_grad):
        weight.data += size * torch.randn(weight.shape, generator=generator)
    return model


def adapted(start, out, lora, size=0.05):
    run = training_run(start, out, lora=lora)
    save_trained(shaken(load_trainable(run, "supervised"), size), run, out / "model")
    return out / "model"


def by_peft(start, *folders):
    model = AutoModelForCausalLM.from_pretrained(
        start, dtype=torch.float32, attn_implementation="eager"
    )
    for folder in folders:
        model = PeftModel.from_pretrained(model, folder / "adapter").merge_and_unload()
    return model


def logits(model):
    with torch.no_grad():
        return model.eval()(input_ids=IDS).logits.float()


@pytest.mark.slow
@pytest.mark.parametrize("family", [*PACKING_FAMILIES, "mixtral"])
def test_two_unmerged_adapters_give_what_peft_merges(tmp_path, family):
    start = stored_in_bf16(tmp_path / "start", family)
    first = adapted(start, tmp_path / "first", Lora(rank=2))
    second = adapted(first, tmp_path / "second", Lora(rank=3, alpha=5))
    expected = logits(by_peft(start, first, second))
    assert not torch.allclose(expected, logits(by_peft(start, first)), atol=1e-3)
    torch.testing.assert_close(logits(load_answering(second, "fp32")), expected, atol=2e-5, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("tied", [True, False])
def test_trained_tables_are_applied_unrounded_and_merged_for_other_programs(tmp_path, tied):
    start = stored_in_bf16(tmp_path / "start", tied=tied)
    folder = adapted(start, tmp_path / "out", Lora(rank=2, train_embeddings=True))
    expected = logits(by_peft(start, folder))
    torch.testing.assert_close(logits(load_answering(folder, "bf16")), expected, atol=2e-5, rtol=0)
    with PlainFolder(folder) as plain:
        torch.testing.assert_close(logits(AutoModelForCausalLM.from_pretrained(plain)), expected)
    with pytest.raises(OSError, match="no file named"):
        AutoModelForCausalLM.from_pretrained(folder)


@pytest.mark.parametrize(
    ("precision", "has_products", "gap"),
    [("fp32", True, 1e-5), ("bf16", False, 1e-5), ("bf16", True, 0.1)],
)
@pytest.mark.parametrize("is_small", [True, False])
def test_the_gradient_is_pefts_while_a_large_models_frozen_weights_stay_in_bf16(
    tmp_path, monkeypatch, precision, has_products, gap, is_small
):
    monkeypatch.setattr(devices, "SMALL_MODEL_BYTES", 2**30 * is_small)
    monkeypatch.setattr(devices, "has_bf16_products", lambda: has_products)
    monkeypatch.setattr(frozen_layers, "_WIDENED_AT_ONCE", 1)
    start = stored_in_bf16(tmp_path / "start", intermediate_size=600)
    earlier = adapted(start, tmp_path / "earlier", Lora(rank=2))
    run = training_run(earlier, tmp_path / "out", lora=Lora(rank=4), precision=precision)
    compute = run.compute.model_copy(update={"plain_paths": ["supervised"]})
    plain_run = replace(run, compute=compute, precision="fp32")
    fast, plain = (shaken(load_trainable(one, "supervised")) for one in (run, plain_run))
    plain.load_state_dict({n: w for n, w in fast.named_parameters() if w.requires_grad}, False)
    gradients = []
    for model, is_bf16 in ((fast, run.has_bf16_passes), (plain, False)):
        with torch.autocast("cpu", torch.bfloat16, is_bf16):
            loss = model(input_ids=IDS, labels=IDS).loss
        trained = [one for one in model.parameters() if one.requires_grad]
        assert {one.dtype for one in trained} == {torch.float32}
        gradients.append(torch.cat([one.flatten() for one in torch.autograd.grad(loss, trained)]))
    assert (gradients[0] - gradients[1]).norm() < gap * gradients[1].norm()
    frozen = [one for name, one in fast.named_parameters() if name.endswith("base_layer.weight")]
    is_widened = is_small and not run.has_bf16_passes
    assert {one.dtype for one in frozen} == {torch.float32 if is_widened else torch.bfloat16}


def test_a_term_below_half_a_rounding_step_still_counts_in_bf16():
    torch.manual_seed(0)
    layer = torch.nn.Linear(64, 512, bias=False).bfloat16()
    layer.__class__, layer.down, layer.up = frozen_layers.FrozenLinear, None, None
    rows = torch.randn(256, 64).bfloat16()
    plain = layer(rows)
    term = plain.abs() / 2**10
    assert (plain + term).equal(plain)
    moved = (layer(rows, term).float() - plain.float()).mean()
    assert moved.item() == pytest.approx(term.float().mean().item(), rel=0.1)


def test_a_large_plain_model_answers_in_fp32_from_its_stored_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "SMALL_MODEL_BYTES", 0)
    start = stored_in_bf16(tmp_path)
    model = load_answering(start, "fp32")
    assert model.model.layers[0].mlp.up_proj.weight.dtype == torch.bfloat16
    torch.testing.assert_close(logits(model), logits(by_peft(start)))


@pytest.mark.slow
def test_adapters_move_with_their_run_folder_and_refuse_another_base(tmp_path):
    start = stored_in_bf16(tmp_path / "start")
    (tmp_path / "stages").mkdir()
    first = adapted(start, tmp_path / "stages/first", Lora(rank=2))
    adapted(first, tmp_path / "stages/second", Lora(rank=2))
    moved = shutil.move(tmp_path / "stages", tmp_path / "elsewhere")
    plain, found = plain_and_adapters(moved / "second/model")
    assert (plain, [one.parts[-3] for one in found]) == (start, ["first", "second"])
    tiny.shake(start)
    with pytest.raises(InputError, match="missing or have changed"):
        load_answering(moved / "second/model", "fp32")


@pytest.mark.slow
@pytest.mark.parametrize("recomputes", [False, True])
def test_no_gradient_goes_below_the_lowest_adapter(tmp_path, recomputes):
    start = stored_in_bf16(tmp_path / "start")
    compute = {"activation_checkpointing": recomputes}
    run = training_run(start, tmp_path / "out", lora=Lora(rank=2), compute=compute)
    embedded = []

    def note(module, _, output):
        if isinstance(module, torch.nn.Embedding):
            embedded.append(output)

    with torch.nn.modules.module.register_module_forward_hook(note):
        train_supervised(run, Vocabulary.load(start), ExampleSteps([[([5, 6, 7], [8])]]))
    assert embedded and not any(one.requires_grad for one in embedded)
