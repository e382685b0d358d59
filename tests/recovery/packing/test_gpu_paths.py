"""The paths for a GPU, forced on the CPU, against plain passes."""

import random
from inspect import signature
from itertools import pairwise

import pytest
import torch
from hypothesis import given, settings
from peft import LoraConfig, get_peft_model
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import varlen

from recovery.machine import fast_paths
from recovery.machine.outcomes import Check, attempt
from recovery.machine.preflight import with_passed_gpu_paths
from recovery.machine.small_runs import SmallRuns
from recovery.machine.workload import Workload
from recovery.models.families import FAMILIES
from recovery.models.known_shapes import QWEN_1_5B
from recovery.packing import attention, decoder
from recovery.packing.attention import allow_packing
from recovery.packing.layout import Packing
from recovery.packing.reader import Reader
from recovery.packing.tree import TokenTree
from recovery.training.settings import Compute
from tests.recovery import tiny
from tests.recovery.packing.test_packing import SEQUENCES

MODELS = {name: (name, {}) for name, family in FAMILIES.items() if family.decodes} | {
    "windowed": ("mistral", {"sliding_window": 3}),
    "one window": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1},
    ),
    "idle window": ("llama", {"sliding_window": 3}),
}


def pair(name, *paths):
    family, options = MODELS.get(name, (name, {}))
    options = options | {"num_attention_heads": 4, "num_key_value_heads": 2}
    plain, fast = (tiny.model(family, 7, initializer_range=0.3, **options) for _ in range(2))
    allow_packing(fast, paths)
    return plain, fast


def assert_as_plain(plain, fast, packing, sequences):
    logits = fast(**packing.inputs()).logits[0]
    expected = torch.cat([plain(torch.tensor([ids])).logits[0] for ids in sequences])
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)
    gradients = [
        torch.autograd.grad(values.square().mean(), list(model.parameters()))
        for values, model in ((logits, fast), (expected, plain))
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def rows_of(sequences):
    return Packing.of_rows(sequences, range(sum(map(len, sequences))))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen2", "windowed", "gemma2"])
@settings(max_examples=12)
@given(SEQUENCES)
def test_steady_shapes_are_powers_of_two_and_change_nothing(name, sequences):
    plain, fast = pair(name, "steady_shapes")
    tree = TokenTree()
    paths = [tree.extend([], ids) for ids in sequences]
    whole = tree.take_all()
    whole.scored = [node for path in paths for node in path]
    for packing in (whole, rows_of(sequences)):
        assert_as_plain(plain, fast, packing, sequences)
        axes = {n for one in packing.stacks()[0] for n in (*one.queries.shape, *one.keys.shape)}
        assert axes <= {1, 2, 4, 8, 16, 32}


@pytest.fixture
def varlen_calls(monkeypatch):
    """The kernel exists only for CUDA, so this does what its documentation says."""
    calls, parameters = [], signature(varlen.varlen_attn)

    def attend(*given, **named):
        calls.append(asked := parameters.bind(*given, **named).arguments)
        assert asked["cu_seq_q"].dtype == torch.int32
        assert asked["max_q"] == asked["max_k"] == asked["cu_seq_k"].diff().max()
        outputs = [
            torch.nn.functional.scaled_dot_product_attention(
                *(asked[name][a:b].transpose(0, 1) for name in ("query", "key", "value")),
                is_causal=asked["window_size"] == (-1, 0),
                scale=asked["scale"],
            )
            for a, b in pairwise(asked["cu_seq_q"].tolist())
        ]
        return torch.cat(outputs, 1).transpose(0, 1)

    monkeypatch.setattr(varlen, "varlen_attn", attend)
    monkeypatch.setattr(attention, "has_varlen_kernel", lambda _: True)
    return calls


@pytest.mark.parametrize(
    ("name", "suits"), [("qwen2", True), ("granite", True), ("windowed", False), ("gemma2", False)]
)
def test_varlen_attention_serves_rows_under_plain_causal_attention(varlen_calls, name, suits):
    sequences = [[1, 2, 3, 4, 5], [1], [6, 5, 4]]
    assert_as_plain(*pair(name, "varlen_attention"), rows_of(sequences), sequences)
    assert bool(varlen_calls) == suits


def test_torchs_own_varlen_operator_takes_our_arguments():
    model = pair("qwen2", "varlen_attention")[1].to("meta", torch.bfloat16)
    packing = rows_of([[1, 2, 3], [4]])
    assert model(**packing.inputs("meta")).logits.shape[:2] == (1, 4)
    assert packing.row_bounds.longest == 3


@pytest.fixture
def graphs(monkeypatch):
    """A trace keeps the tensors and forgets the Python, as a CUDA graph does."""
    traced = []

    def captured(compute, _):
        traced.append(make_fx(lambda: compute())())
        return traced[-1]

    monkeypatch.setattr(decoder, "captured", captured)
    return traced


@torch.no_grad()
def assert_decodes_as_plain(plain, fast, lengths):
    rng, tree = random.Random(0), TokenTree()
    prompts = [[1, 2, 3], [1, 2, 3], [1, 2], [4], [5, 6] * 6][: len(lengths)]
    starts = [tree.extend([], ids) for ids in prompts]
    reader = Reader(fast, tree)

    def choose(paths):
        ((_, logits),) = reader.logits([path[-1] for path in paths.values()])
        for path, found in zip(paths.values(), logits, strict=True):
            expected = plain(torch.tensor([[tree.ids[node] for node in path]])).logits[0, -1]
            torch.testing.assert_close(found, expected, atol=2e-4, rtol=0)
        return {row: rng.randrange(3) for row in paths}

    reader.write_on(starts, choose, lambda row, ids: len(ids) == lengths[row])


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_one_captured_pass_decodes_every_later_token(graphs, name):
    assert_decodes_as_plain(*pair(name, "static_decoding"), [6, 4, 1, 8, 3])
    assert len(graphs) == 1


@pytest.mark.slow
def test_decoding_goes_on_when_it_outgrows_its_buffers(graphs, monkeypatch):
    monkeypatch.setattr(decoder, "_PASSES_AHEAD", 2)
    assert_decodes_as_plain(*pair("llama", "static_decoding"), [20, 20])
    assert len(graphs) > 2


def test_too_many_rows_take_packed_passes_until_few_are_left(graphs, monkeypatch):
    # Two rows, with 64 keys each.
    monkeypatch.setattr(decoder, "_MOST_KEYS", 128)
    sizes, make = [], decoder._Pass
    monkeypatch.setattr(decoder, "_Pass", lambda *given: sizes.append(given[2:]) or make(*given))
    assert_decodes_as_plain(*pair("llama", "static_decoding"), [3, 3, 3, 8, 8])
    assert (len(graphs), sizes) == (1, [(2, 64)])


@pytest.mark.slow
def test_decoding_keeps_an_adapter(graphs):
    models = pair("qwen2", "static_decoding")
    for model in models:
        torch.manual_seed(0)
        get_peft_model(model, LoraConfig(target_modules="all-linear", init_lora_weights=False))
    assert_decodes_as_plain(*models, [5, 5])
    assert graphs


def test_other_layers_and_changing_rotations_take_packed_passes(graphs):
    assert_decodes_as_plain(*pair("gemma2", "static_decoding"), [4, 4])
    assert not graphs
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    assert not decoder.can_decode(tiny.model("llama", 7, rope_parameters=rope))


def checked(folder, path, **compute):
    config = QWEN_1_5B | {"head_dim": 32}
    runs = SmallRuns(Workload(config=config, compute=Compute(**compute)), folder)
    return attempt(path.replace("_", " "), lambda: getattr(fast_paths, path)(runs))


@pytest.mark.slow
def test_a_check_passes_a_sound_path_and_fails_a_graph_that_is_not_replayed(tmp_path, monkeypatch):
    compute = {"gpu_paths": ["static_decoding"], "precision": "bf16"}
    assert checked(tmp_path, "static_decoding", **compute).status == "passed"
    monkeypatch.setattr(decoder, "captured", lambda compute, _: compute().clone)
    found = checked(tmp_path, "static_decoding", **compute)
    assert "does not explain" in found.detail
    assert "Leave static_decoding out" in found.remedy


@pytest.mark.slow
@pytest.mark.parametrize("path", ["steady_shapes", "varlen_attention"])
def test_the_other_checks_run_only_where_their_path_is_wanted(tmp_path, varlen_calls, path):
    assert checked(tmp_path, path).status == "skipped"
    assert checked(tmp_path, path, gpu_paths=[]).status == "skipped"
    assert checked(tmp_path, path, gpu_paths=[path]).status == "passed"
    assert bool(varlen_calls) == (path == "varlen_attention")


def test_only_a_path_that_passed_is_used():
    statuses = {
        "steady shapes": "passed",
        "static decoding": "failed",
        "varlen attention": "skipped",
    }
    checks = [Check(name, status, "") for name, status in statuses.items()]
    assert with_passed_gpu_paths(Compute(), checks).gpu_paths == ("steady_shapes",)
