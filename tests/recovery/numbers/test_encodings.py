"""Each encoding's codec, and the model around it."""

import copy
import math
import struct
from decimal import Decimal
from functools import cache

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from recovery.numbers import folders
from recovery.numbers.encodings import ENCODINGS
from recovery.numbers.encodings.single_token import bits_float, float_bits, plain_text
from recovery.numbers.gradient import add_gradient
from recovery.numbers.scores import is_exact, log_smape, r_squared, read_answer
from recovery.numbers.settings import Backbone, Description, EncodingSettings

NAMES = [name for name in ENCODINGS if name != "calculator"]
TEXT = st.lists(st.sampled_from([*"0123456789.,-+=; \n'eż", "007", "1e5"]), max_size=25).map(
    "".join
)


@cache
def model(name, width=32, loops=2, **settings):
    torch.manual_seed(0)
    description = Description(name=name, settings=EncodingSettings(**settings), loops=loops)
    built = folders.from_scratch(description, Backbone(width=width, layers=1, heads=2))
    # Large enough for the context to matter.
    for weight in built.backbone.base_model.layers.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    return built.eval()


@pytest.mark.parametrize("name", NAMES)
@given(TEXT)
def test_text_with_numbers_round_trips(name, text):
    encoding = model(name).encoding
    assert encoding.detokenize(encoding.tokenize(text)) == text


@given(st.floats(allow_nan=False, allow_infinity=False))
@example(0.0)
@example(-0.0)
@example(5e-324)
@example(-1.7976931348623157e308)
def test_bittokens_round_trip_bit_for_bit(value):
    encoding = model("bittokens").encoding
    tokens = encoding.tokenize(plain_text(value))
    bits = float_bits(torch.tensor(encoding.features(tokens), dtype=torch.float64))[0]
    assert len(tokens) == 1
    assert "".join(map(str, bits[0].tolist())) == f"{int.from_bytes(struct.pack('>d', value)):064b}"
    assert struct.pack(">d", bits_float(bits).item()) == struct.pack(">d", value)


def test_bittokens_parse_and_embed_as_published():
    encoding = model("bittokens", 128).encoding
    found = [[t.text for t in encoding.tokenize(s) if t.text] for s in ("5-3", "007", "1e5", ".5")]
    assert found == [["5", "-3"], ["0", "0", "7"], ["1", "5"], [".5"]]
    vectors = encoding.embed_numbers(torch.zeros(2, 128), torch.tensor([[4.0], [0.0]]).double())
    assert bits_float(vectors.view(2, 2, 64) > 0).tolist() == [[4, 0.25], [0, math.inf]]


@given(st.integers(0, 10**49 - 1))
def test_fone_holds_every_place_exactly(whole):
    encoding, digits = model("fone", 128).encoding, f"{whole:049}"
    text = f"{int(digits[:17])}.{digits[17:]}".rstrip("0").removesuffix(".")
    (described,) = encoding.features(encoding.tokenize(text))
    assert encoding.spelled(described) == text
    circles = encoding.circles(torch.tensor([described], dtype=torch.float64)).view(49, 2)
    turns = [whole % 10 ** (place + 1) / 10 ** (place + 1) for place in range(49)]
    expected = [
        (math.cos(math.tau * t), math.sin(math.tau * t)) if whole else (0, 0) for t in turns
    ]
    torch.testing.assert_close(circles, torch.tensor(expected, dtype=torch.float64))
    angles = math.tau * torch.tensor(described) / 10
    state = torch.stack([angles.cos(), angles.sin()], 1).flatten()
    # What the head is trained towards. The rest balances it, since the state is normalised.
    assert encoding.read(torch.cat([state, -state.sum().expand(30) / 30])[None]) == [text]


@pytest.mark.parametrize("unit", [None, 500.0])
@given(st.floats(1e-12, 1e15), st.sampled_from([-1, 0, 1]))
def test_xval_round_trips_to_rounding(unit, size, sign):
    encoding, value = (
        model("xval", unit=unit).encoding,
        torch.tensor([sign * size], dtype=torch.float64),
    )
    assert encoding.restored(encoding.squeezed(value)).item() == pytest.approx(
        sign * size, rel=1e-9, abs=0
    )


def test_places_roles_and_abacus_indices():
    def features(name, text):
        encoding = model(name).encoding
        return [tuple(row) for row in encoding.features(encoding.tokenize(text))]

    assert bytes(t.id for t in model("place_role").encoding.tokenize("120.75+3")) == b"021.75+3"
    assert features("place_role", "12+3.5=15\n7") == [
        *((1, 1), (2, 1), (0, 0), (1, 2), (0, 0), (33, 2), (0, 0), (1, 11), (2, 11), (0, 0), (1, 1))
    ]
    assert features("abacus", "12+345") == [(1,), (2,), (0,), (1,), (2,), (3,)]


def test_abacus_shifts_a_whole_pass_alike_and_only_in_training():
    built = folders.from_scratch(
        Description(name="abacus", settings=EncodingSettings()), Backbone()
    )
    ids, features = built.tensors([built.encoding.tokenize("12+3")] * 2)
    table, shifts = built.encoding.indices.weight, set()
    for is_training in [True] * 5 + [False]:
        added = built.encoding.train(is_training).embed(torch.zeros(2, 4, 128), ids, features)
        shift = int((table == added[0, 0]).all(1).nonzero()) - 1
        assert added.equal(table[[1 + shift, 2 + shift, 0, 1 + shift]].expand(2, -1, -1))
        shifts.add(shift)
    assert shift == 0 and len(shifts) > 2


@pytest.mark.parametrize("name", ENCODINGS)
@torch.no_grad()
def test_the_answer_cannot_leak_into_the_input(name):
    """Whatever follows, the state that predicts a token stays what it was without it."""
    built = model(name, trace_positions=True)
    answers = [" 468", " 468.25", " -7", " 9999468"]
    for answer in ["<add>468", "<sub>4680"] if name == "calculator" else answers:
        tokens = built.encoding.row("123+345=", answer).tokens
        whole = built.hidden(*built.tensors([tokens]))[0]
        for end in range(1, len(tokens)):
            torch.testing.assert_close(
                built.hidden(*built.tensors([tokens[:end]]))[0], whole[:end], atol=1e-4, rtol=0
            )
    first, other = (
        built.hidden(*built.tensors([built.encoding.prompt(p)]))[0, -1]
        for p in ("123+345=", "987+345=")
    )
    assert (first - other).abs().max() > 1e-4


@pytest.mark.parametrize("name", NAMES)
def test_training_predicts_an_answers_first_token_without_seeing_it(name, monkeypatch):
    built, states = model(name), []
    costs = built.encoding.number_costs

    def watched(hidden, ids, features):
        states.append(hidden[0])
        return costs(hidden, ids, features)

    monkeypatch.setattr(built.encoding, "number_costs", watched)
    for answer in ("468", "975"):
        built.costs([built.encoding.row("123 + 345 =", answer)])
        built.costs([built.encoding.row("123 + 345 = 1 + ", answer)])
    torch.testing.assert_close(states[:2], states[2:], atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["abacus", "xval", "fone", "bittokens"])
def test_every_layer_gets_a_gradient_in_bf16_after_a_loop_without_one(name):
    built = copy.deepcopy(model(name)).train()
    add_gradient(built, [built.encoding.row("12 + 7 =", " 19")], 100, loops=(1, 1), bf16=True)
    assert all(weight.grad is not None for weight in built.parameters())


@pytest.mark.parametrize("name", NAMES)
@torch.no_grad()
def test_cached_writing_and_batched_costs_equal_the_plain_way(name):
    built, texts = model(name), ["12 + 7 =", "98 + 5 =", "Ala ma 2.5 kota:", "max(3; 40) ="]
    # So that numbers and ends are written too.
    head = built.backbone.get_output_embeddings().weight
    head[256:258] = 3 * torch.randn_like(head[256:258]) * head[:256].std()
    prompts = [built.encoding.prompt(text) for text in texts]
    for prompt, written in zip(prompts, built.write(prompts, 6), strict=True):
        for count, token in enumerate(written):
            hidden = built.hidden(*built.tensors([prompt + written[:count]]))[:, -1]
            assert int((hidden @ head.T).argmax()) == token.id
    rows = [built.encoding.row(text, " 19; 4") for text in texts]
    alone = torch.cat([built.costs([row])[0] for row in rows])
    torch.testing.assert_close(built.costs(rows)[0], alone, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ENCODINGS)
def test_a_model_saves_and_reloads(name, tmp_path):
    built = model(name, trace_positions=True, places=(3, 1))
    folders.save(built, Description(name=name, settings=built.encoding.settings, loops=2), tmp_path)
    loaded = folders.load(tmp_path)
    assert loaded.costs([loaded.encoding.row("12+7=", "19")]) == built.costs(
        [built.encoding.row("12+7=", "19")]
    )


def test_the_scores_follow_their_definitions():
    d = Decimal
    assert [is_exact(d(x), d("1234.5")) for x in ("1234.50000000009", "1234.5000000001")] == [
        True,
        False,
    ]
    assert is_exact(d(10**40), d(10**40)) and not is_exact(d(10**40 + 1), d(10**40))
    assert [log_smape(d(x), d(1)) for x in ("1", "-1", "0")] == pytest.approx([1, 0, 0])
    assert log_smape(d("1.000002"), d(1)) == pytest.approx(6 / 15, abs=1e-6)
    assert r_squared([d(1), d(2), d(4)], [d(1), d(2), d(3)]) == 0.5
    assert [read_answer(text, 1) for text in (" -.5", " nan", " 1; 2", " 1 2")] == [
        [d("-0.5")],
        None,
        None,
        None,
    ]


@pytest.mark.parametrize("replaces", [False, True])
def test_bits_can_take_the_place_of_their_tokens_vector(replaces):
    built = model("bittokens", width=128, replaces_vector=replaces)
    ids, features = built.tensors([built.encoding.tokenize("3")])
    vector = built.encoding.embed(torch.full((1, 1, 128), 5.0), ids, features)
    assert set(vector.flatten().tolist()) == ({-1, 1} if replaces else {4, 6})
