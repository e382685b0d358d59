"""Packed passes against one plain pass for each sequence."""

from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from recovery.packing.attention import allow_packing
from recovery.packing.layout import Packing
from recovery.packing.reader import Reader
from recovery.packing.tree import TokenTree
from tests.recovery import tiny
from tests.recovery.training_kit import PACKING_FAMILIES

# So few tokens make sequences share beginnings, repeat, and contain one another.
SEQUENCES = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=12), min_size=1, max_size=8)
# One family stands for all among the quick tests.
OTHERS = [*sorted(set(PACKING_FAMILIES) - {"llama"}), "windowed"]
EACH_MODEL = pytest.mark.parametrize(
    "name", ["llama", *(pytest.param(name, marks=pytest.mark.slow) for name in OTHERS)]
)


@cache
def models(name):
    """One model twice: as transformers runs it, and able to take packed input."""
    family, options = ("mistral", {"sliding_window": 3}) if name == "windowed" else (name, {})
    if family not in ("gpt2", "gpt_neox"):
        options |= {"num_attention_heads": 4, "num_key_value_heads": 2}
    plain, packed = (tiny.model(family, 7, initializer_range=0.3, **options) for _ in range(2))
    allow_packing(packed)
    return plain, packed


def plain_logits(name, ids):
    return models(name)[0](torch.tensor([ids])).logits[0]


def assert_same_values_and_gradients(name, logits, sequences):
    plain, packed = models(name)
    expected = torch.cat([plain_logits(name, ids) for ids in sequences])
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)
    gradients = [
        torch.autograd.grad(values.square().mean(), list(model.parameters()))
        for values, model in ((logits, packed), (expected, plain))
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@EACH_MODEL
@settings(max_examples=12)
@given(SEQUENCES)
def test_a_tree_holds_each_beginning_once_and_gives_every_sequence_its_own_logits(name, sequences):
    tree = TokenTree()
    paths = [tree.extend([], ids) for ids in sequences]
    assert len(tree) == len({tuple(ids[: n + 1]) for ids in sequences for n in range(len(ids))})
    packing = tree.take_all()
    packing.scored = [node for path in paths for node in path]
    logits = models(name)[1](**packing.inputs()).logits[0]
    assert_same_values_and_gradients(name, logits, sequences)


@EACH_MODEL
@settings(max_examples=12)
@given(SEQUENCES)
def test_packed_rows_do_not_see_each_other(name, sequences):
    packing = Packing.of_rows(sequences, range(sum(map(len, sequences))))
    logits = models(name)[1](**packing.inputs()).logits[0]
    assert_same_values_and_gradients(name, logits, sequences)


@EACH_MODEL
@settings(max_examples=12)
@given(SEQUENCES)
def test_a_tree_can_grow_between_passes(name, sequences):
    tree = TokenTree()
    reader = Reader(models(name)[1], tree)
    with torch.no_grad():
        for ids in sequences:
            path = tree.extend(tree.extend([], ids[:2]), ids[2:])
            ((_, logits),) = reader.logits(path)
            torch.testing.assert_close(logits, plain_logits(name, ids), atol=1e-4, rtol=0)


@EACH_MODEL
def test_the_last_layer_computes_only_scored_tokens_and_gives_their_logits_and_gradient(name):
    sequences, (plain, packed) = [[1, 2, 0, 1, 2], [2, 2, 1]], models(name)
    last = [one for one in packed.modules() if hasattr(one, "mlp")][-1].mlp
    seen = []
    with last.register_forward_hook(lambda _, given, __: seen.append(given[0].shape[1])):
        logits = packed(**Packing.of_rows(sequences, [7, 4, 4]).inputs()).logits[0]
    assert seen == [2]
    expected = torch.stack([plain_logits(name, sequences[row])[-1] for row in (1, 0, 0)])
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)
    gradients = [
        torch.autograd.grad(values.square().mean(), list(model.parameters()))
        for values, model in ((logits, packed), (expected, plain))
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@settings(max_examples=25)
@given(SEQUENCES)
def test_a_reader_knows_every_node_from_a_prompts_end_on_and_no_other(sequences):
    tree = TokenTree()
    paths = [tree.extend([], ids) for ids in sequences]
    reader = Reader(models("llama")[1], tree, paths)
    with torch.no_grad():
        for ids, path in zip(sequences, paths, strict=True):
            first = next(n for n in range(len(ids)) if ids[: n + 1] in sequences)
            ((_, logits),) = reader.logits(path)
            expected = plain_logits("llama", ids)[first:]
            torch.testing.assert_close(logits[first:], expected, atol=1e-4, rtol=0)
            assert logits[:first].isnan().all()


@pytest.mark.parametrize("name", ["llama", "gemma2"])
def test_padded_input_keeps_its_mask(name):
    plain, packed = models(name)
    inputs = {"input_ids": torch.tensor([[0, 1, 2]]), "attention_mask": torch.tensor([[0, 1, 1]])}
    torch.testing.assert_close(packed(**inputs).logits[0, 1:], plain(**inputs).logits[0, 1:])
    torch.testing.assert_close(
        packed(inputs["input_ids"]).logits, plain(inputs["input_ids"]).logits
    )


def test_a_model_that_ignores_the_packing_fails_instead_of_leaking():
    with pytest.raises(RuntimeError):
        models("llama")[0](**Packing.of_rows([[1, 2], [1]], [0]).inputs())
