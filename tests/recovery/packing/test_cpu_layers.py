"""The CPU's own products, norms and rotations, forced on any processor, against the stock ones."""

import pickle

import pytest
import torch
from peft import LoraConfig, get_peft_model

from recovery.compute import cpu_products
from recovery.inference.transformers_model import TransformersModel
from recovery.packing.cpu_layers import fuse_layers
from recovery.packing.reader import Reader
from recovery.packing.tree import TokenTree
from recovery.training import cpu_loss
from recovery.training.cpu_loss import summed_loss
from recovery.training.models import load_model
from tests.recovery import tiny
from tests.recovery.inference.test_inference import REQUESTS
from tests.recovery.packing.test_gpu_paths import MODELS, assert_as_plain, pair, rows_of

SEQUENCES = [[0, 1, 2, 3, 4, 5, 6], [3, 2], [6, 6, 1, 0, 2]]
IDS = torch.tensor([[0, 1, 2, 3, 4, 5], [6, 5, 1, 1, 2, 0]])
EACH_MODEL = pytest.mark.parametrize("name", MODELS)

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture(autouse=True)
def any_processor(monkeypatch):
    monkeypatch.setattr(cpu_products, "_has_wide_onednn", lambda: True)
    monkeypatch.setattr(cpu_products, "has_faster_products", lambda: True)
    monkeypatch.setattr(cpu_loss, "has_faster_products", lambda: True)
    monkeypatch.setattr(cpu_products, "_FEWEST_WEIGHTS", 1)


def fused_pair(name):
    plain, fast = pair(name)
    # Norms start at one and biases at zero, which would hide a weight that was left out.
    for ours, theirs in zip(fast.parameters(), plain.parameters(), strict=True):
        if ours.ndim == 1:
            theirs.data.copy_(ours.data.add_(0.3 * torch.randn_like(ours)))
    cpu_products.use_faster_products(fast)
    fuse_layers(fast)
    return plain, fast


def loss_and_gradients(model, loss):
    loss.backward()
    return loss, [weight.grad for weight in model.parameters() if weight.requires_grad]


def assert_learns_as_plain(plain, fast, tolerance=1e-4):
    inputs = {"input_ids": IDS, "labels": IDS}
    torch.testing.assert_close(
        loss_and_gradients(fast, summed_loss(fast, inputs) / IDS[:, 1:].numel()),
        loss_and_gradients(plain, plain(**inputs).loss),
        atol=tolerance,
        rtol=10 * tolerance,
    )


@pytest.mark.slow
@EACH_MODEL
def test_packed_rows_have_the_stock_logits_and_gradients(name):
    plain, fast = fused_pair(name)
    with torch.profiler.profile() as profile:
        assert_as_plain(plain, fast, rows_of(SEQUENCES), SEQUENCES)
    ran = {event.key for event in profile.key_averages()}
    assert {"mkldnn::_linear_pointwise", "_RmsNormBackward", "_RotationBackward"} <= ran


@EACH_MODEL
@pytest.mark.parametrize("recomputes", [False, True])
def test_even_rows_have_the_stock_loss_and_gradients(name, recomputes):
    plain, fast = fused_pair(name)
    if recomputes:
        getattr(
            fast.train(), "activation_checkpointing_enable", fast.gradient_checkpointing_enable
        )()
    assert_learns_as_plain(plain, fast)


@EACH_MODEL
def test_padded_rows_and_a_cache_give_the_stock_logits(name):
    mask = torch.tensor([[1] * 6, [0, 0, 1, 1, 1, 1]])
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    found = [
        (
            model(IDS, attention_mask=mask, use_cache=False).logits[mask == 1],
            model.generate(IDS, attention_mask=mask, do_sample=False, **options).logits,
        )
        for model in fused_pair(name)
    ]
    torch.testing.assert_close(*found, atol=1e-4, rtol=0)


def test_bf16_passes_are_as_close_to_fp32_as_the_stock_ones():
    def gradient(model, is_bf16):
        with torch.autocast("cpu", torch.bfloat16, is_bf16):
            loss = model(IDS, labels=IDS, use_cache=False).loss
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, [*model.parameters()])])

    plain, fast = fused_pair("qwen3")
    stock, own = ((gradient(one, True) - gradient(plain, False)).norm() for one in (plain, fast))
    assert 0 < own < 1.5 * stock


def test_an_adapter_learns_as_on_the_stock_layers():
    def adapted(model):
        torch.manual_seed(0)
        config = LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)
        return get_peft_model(model, config).get_base_model()

    assert_learns_as_plain(*map(adapted, fused_pair("qwen2")))


@pytest.mark.parametrize("is_amd", [True, False])
@torch.no_grad()
def test_laid_out_weights_follow_an_update(is_amd, monkeypatch):
    monkeypatch.setattr(cpu_products, "has_faster_products", lambda: is_amd)
    plain, fast = fused_pair("qwen2")
    for _ in range(2):
        tree = TokenTree()
        path = tree.extend([], SEQUENCES[0])
        with cpu_products.weights_laid_out(fast):
            ((_, logits),) = Reader(fast, tree).logits(path)
            assert fast.lm_head.laid_out is not None
        expected = plain(torch.tensor(SEQUENCES[:1])).logits[0]
        torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)
        for weight in (*plain.parameters(), *fast.parameters()):
            weight.mul_(1.1)


def test_a_fused_model_is_saved_as_a_stock_one(tmp_path):
    for name, model in zip(("plain", "fast"), fused_pair("qwen3"), strict=True):
        model.save_pretrained(tmp_path / name)
    for file in (tmp_path / "plain").iterdir():
        assert file.read_bytes() == (tmp_path / "fast" / file.name).read_bytes()


def test_a_fused_model_can_be_pickled():
    plain, fast = fused_pair("qwen3")
    assert_as_plain(plain, pickle.loads(pickle.dumps(fast)), rows_of(SEQUENCES), SEQUENCES)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_a_loaded_model_takes_the_products_and_answers_as_with_the_stock_layers(tmp_path, family):
    tiny.save_model(tmp_path, family, initializer_range=0.3)
    fast, plain = (TransformersModel(tmp_path, "fp32") for _ in range(2))
    plain.model = load_model(tmp_path, packs=False).eval()
    with torch.profiler.profile() as profile:
        found = fast.respond(REQUESTS[:4], 6, lambda _: None)
    assert "mkldnn::_linear_pointwise" in {event.key for event in profile.key_averages()}
    for own, stock in zip(found, plain.respond(REQUESTS[:4], 6, lambda _: None), strict=True):
        assert own.completion == stock.completion
        assert own.logprobs == pytest.approx(stock.logprobs, abs=1e-4)
