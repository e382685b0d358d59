"""Tokenizers as people really save them. Each is read right, or refused with the cause."""

import json
import tempfile
from pathlib import Path

import pytest
import sentencepiece
import torch
from hypothesis import event, given, reject, settings
from hypothesis import strategies as st
from safetensors.torch import load_file
from tokenizers import AddedToken, Regex, decoders, normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer

import recovery
from recovery.arms.transplant.faults import transplant_warnings
from recovery.exports.portable import write_portable
from recovery.tokens.vocabulary import Vocabulary
from tests.recovery import tiny

pytestmark = pytest.mark.slow


def saved(folder, tokenizer, **config):
    folder.mkdir(exist_ok=True)
    text = json.dumps(tokenizer) if isinstance(tokenizer, dict) else tokenizer.to_str()
    (folder / "tokenizer.json").write_text(text)
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def with_words(kind, *words):
    tokenizer = tiny.tokenizer(kind)
    tokenizer.add_tokens(list(words))
    return tokenizer


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("model") / "model")


def last_route(out):
    return json.loads((out / "transplant_routes.jsonl").read_text().splitlines()[-1])


def test_a_normalized_word_has_the_space_that_the_normalizer_gives_it(model, tmp_path):
    new = saved(tmp_path / "new", with_words("sentencepiece", "plum"))
    recovery.transplant(model, new, tmp_path / "out")
    assert Vocabulary.load(model).decode(last_route(tmp_path / "out")["source_ids"]) == " plum"


def test_normalized_special_tokens_keep_their_names(model, tmp_path):
    spec = json.loads(tiny.tokenizer("sentencepiece").to_str())
    spec["added_tokens"] = [token | {"normalized": True} for token in spec["added_tokens"]]
    recovery.transplant(model, saved(tmp_path / "new", spec), tmp_path / "out")
    assert AutoTokenizer.from_pretrained(tmp_path / "out").eos_token == "</s>"


def test_tokens_that_only_the_config_lists_are_kept(tmp_path):
    tokenizer = tiny.tokenizer("byte_level")
    size = tokenizer.get_vocab_size()
    listed = {size: {"content": "<|halt|>", "special": True}, size + 1: {"content": "plum"}}
    found = Vocabulary.load(
        saved(tmp_path, tokenizer, eos_token="<|halt|>", added_tokens_decoder=listed)
    )
    assert (found.eos_id, found.encode("plum")) == (size, [size + 1])
    saved(tmp_path, tokenizer, added_tokens_decoder={size + 7: {"content": "plum"}})
    with pytest.raises(recovery.InputError, match=f"the id {size + 7}, but it loads as {size}"):
        Vocabulary.load(tmp_path)


def test_an_added_word_takes_the_row_of_the_token_that_it_repeats(model, tmp_path):
    tokenizer = with_words("byte_level", " the")
    new, ordinary = saved(tmp_path / "new", tokenizer), tokenizer.token_to_id("Ġthe")
    assert Vocabulary.load(new).byte_twins == {ordinary: tokenizer.token_to_id(" the")}
    assert recovery.transplant(model, new, tmp_path / "out")["routes"]["byte_twin"] == 1
    assert last_route(tmp_path / "out")["source_ids"] == [ordinary]


def pruned():
    spec = json.loads(tiny.tokenizer("byte_level").to_str())
    spec["model"]["merges"] = []
    del spec["model"]["vocab"]["Ġthe"]
    spec["added_tokens"][0]["id"] -= 1
    return spec


def stale_bos():
    tokenizer = tiny.tokenizer("sentencepiece")
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", 300)]
    )
    return tokenizer


def spaced_digits():
    tokenizer = tiny.tokenizer("byte_level")
    steps = [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=True)]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    return tokenizer


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (pruned, "to both"),
        (stale_bos, "under the id 300"),
        (spaced_digits, "prefix space is added after splitting"),
        (lambda: with_words("byte_level", "ó"), "added token 'ó'"),
        (lambda: with_words("byte_level", AddedToken("plum", lstrip=True)), "added token 'plum'"),
        (lambda: with_words("sentencepiece", AddedToken("plum", normalized=False)), "'plum'"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, make, cause):
    with pytest.raises(recovery.InputError, match=cause):
        Vocabulary.load(saved(tmp_path, make()))


def test_the_audit_names_what_a_transplant_would_refuse(model, tmp_path):
    found = recovery.audit(model, saved(tmp_path / "spaced", spaced_digits()))
    assert found["risks"][0]["name"] == "refused"


WORDY = "the góra, żółw i łąka (ół.) 😀 12"


def with_decoder(kind, decoder):
    tokenizer = tiny.tokenizer(kind)
    tokenizer.decoder = decoder
    return tokenizer


@pytest.mark.parametrize(
    "make",
    [
        lambda: with_words("byte_level", "góra", "łąka", "(ół.)", "żółw"),
        lambda: with_decoder("byte_level", None),
        lambda: with_decoder("sentencepiece", None),
        lambda: with_decoder("sentencepiece", decoders.Metaspace()),
        lambda: with_decoder("unigram", decoders.ByteLevel()),
    ],
)
def test_a_decoder_that_misspells_is_mended_and_no_id_changes(model, tmp_path, make):
    given = make()
    ids = given.encode(WORDY, add_special_tokens=False).ids
    assert given.decode(ids) != WORDY
    summary = recovery.transplant(model, saved(tmp_path / "new", given), tmp_path / "swapped")
    assert summary["warnings"] == []
    recovery.export(tmp_path / "swapped", tmp_path / "out")
    for name in ("swapped", "out"):
        theirs = AutoTokenizer.from_pretrained(tmp_path / name)
        assert theirs.encode(WORDY, add_special_tokens=False) == ids
        assert theirs.decode(ids) == WORDY


def test_a_stored_model_that_misspells_is_mended_by_an_export_or_an_extension(tmp_path):
    tokenizer, stored = with_words("byte_level", "góra"), tmp_path / "stored"
    tiny.model("llama", tokenizer.get_vocab_size()).save_pretrained(stored)
    warning = "transformers decodes the added token 'góra' wrongly."
    (saved(stored, tokenizer) / "transplant.json").write_text(json.dumps({"warnings": [warning]}))
    assert transplant_warnings(stored) == []
    recovery.export(stored, tmp_path / "out")
    (tmp_path / "a.txt").write_text("\n".join(tiny.POLISH * 2))
    recovery.extend(stored, tmp_path / "extended", text=tmp_path / "a.txt", tokens=10)
    for name in ("out", "extended"):
        theirs = AutoTokenizer.from_pretrained(tmp_path / name)
        assert theirs.decode(theirs.encode(WORDY)) == WORDY


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_a_decoder_that_is_right_is_left_alone(tmp_path, kind):
    given = with_words(kind, "<tool>")
    read = Vocabulary.load(saved(tmp_path, given)).backend
    assert json.loads(read.to_str())["decoder"] == json.loads(given.to_str())["decoder"]


def test_markup_that_only_swallows_a_space_is_told_of_on_export(model, tmp_path):
    new = saved(tmp_path / "new", with_words("byte_level", AddedToken("<tool>", lstrip=True)))
    (warning,) = recovery.transplant(model, new, tmp_path / "swapped")["warnings"]
    assert "'<tool>'" in warning and transplant_warnings(tmp_path / "swapped") == [warning]
    (tmp_path / "out").mkdir()
    assert write_portable(tmp_path / "swapped", tmp_path / "out", ()).warnings == [warning]


def test_markup_that_stands_for_other_letters_is_refused(model, tmp_path):
    spec = json.loads(tiny.tokenizer("byte_level").to_str())
    vocab = spec["model"]["vocab"]
    vocab["<ó>"], spec["model"]["merges"] = vocab.pop("Ġthe"), []
    spec["added_tokens"].append(
        spec["added_tokens"][0] | {"id": vocab["<ó>"], "content": "<ó>", "special": False}
    )
    with pytest.raises(recovery.InputError, match="added token '<ó>'"):
        recovery.transplant(model, saved(tmp_path / "new", spec), tmp_path / "out")


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
@pytest.mark.parametrize("prefix", [True, False])
def test_a_lone_sentencepiece_model_gives_its_own_ids(model, tmp_path, kind, prefix):
    (tmp_path / "new").mkdir()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*tiny.ENGLISH, *tiny.POLISH] * 3),
        model_prefix=str(tmp_path / "new/tokenizer"),
        model_type=kind,
        vocab_size=350,
        hard_vocab_limit=False,
        byte_fallback=True,
        add_dummy_prefix=prefix,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
        num_threads=1,
    )
    original = sentencepiece.SentencePieceProcessor(str(tmp_path / "new/tokenizer.model"))
    text = "Ile wynosi suma 12 i 345? the sum"
    assert Vocabulary.load(tmp_path / "new").encode(text) == original.encode(text)
    (tmp_path / "new/tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')
    recovery.transplant(model, tmp_path / "new", tmp_path / "out")
    assert AutoTokenizer.from_pretrained(tmp_path / "out").encode(text) == [
        1,
        *original.encode(text),
    ]


def test_a_model_given_its_own_tokenizer_keeps_every_row(tmp_path):
    tokenizer = with_words("sentencepiece", "the▁", "plum", " the")
    tiny.model("llama", tokenizer.get_vocab_size(), tied=False).save_pretrained(tmp_path / "own")
    recovery.transplant(saved(tmp_path / "own", tokenizer), tmp_path / "own", tmp_path / "out")
    old, new = (load_file(tmp_path / name / "model.safetensors") for name in ("own", "out"))
    assert all(torch.equal(old[name], new[name]) for name in old)


NORMALIZERS = [
    normalizers.NFC(),
    normalizers.Strip(),
    normalizers.Prepend("▁"),
    normalizers.Prepend(" "),
    normalizers.Replace(Regex(r"\A(?=.)"), " "),
    normalizers.Replace(" ", "▁"),
    normalizers.Replace(Regex(" "), "▁"),
]
SPLITTERS = [
    pre_tokenizers.Digits(True),
    pre_tokenizers.WhitespaceSplit(),
    pre_tokenizers.Punctuation(),
    pre_tokenizers.Split(Regex(r" ?\w+"), "isolated"),
]
LAST_STEPS = {
    "byte_level": [pre_tokenizers.ByteLevel(add_prefix_space=one) for one in (False, True)],
    "sentencepiece": [pre_tokenizers.Metaspace("▁", one) for one in ("never", "first", "always")],
}
FLAGS = dict.fromkeys(("normalized", "lstrip", "single_word"), st.sampled_from([False, True]))
WORDS = st.builds(AddedToken, st.sampled_from(["plum", " plum", "the", "góra", "12", "a"]), **FLAGS)


@settings(max_examples=300)
@given(
    st.sampled_from(tiny.KINDS),
    st.lists(st.sampled_from(NORMALIZERS), max_size=2),
    st.lists(st.sampled_from(SPLITTERS), max_size=1),
    st.integers(0, 5),
    st.lists(WORDS, max_size=2, unique_by=lambda word: word.content.strip()),
)
def test_any_pipeline_is_read_right_or_refused(kind, normalizing, splitting, last, words):
    tokenizer, steps = tiny.tokenizer(kind), LAST_STEPS.get(kind, LAST_STEPS["sentencepiece"])
    tokenizer.normalizer = normalizers.Sequence(normalizing)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splitting, steps[last % len(steps)]])
    try:
        tokenizer.add_tokens(words)
    except BaseException as error:
        # The library itself cannot build some of these, so nobody can save one.
        if type(error).__name__ != "PanicException":
            raise
        reject()
    with tempfile.TemporaryDirectory() as folder:
        try:
            found = Vocabulary.load(saved(Path(folder), tokenizer))
        except recovery.InputError:
            assert normalizing or splitting or words
            return
    event("read")
    for text in ("one plum, or the góra: 12 + 345 = 357", "x the plums and a plum"):
        assert found.decode(found.encode(text)).lstrip(" ") == text
        assert found.backend.decode(found.encode(text)).split() == text.split()
    spellings = [b"plum", b" plum", b"the", b" the sum", b"5", b" 12", "gó".encode(), b"\xc5"]
    for spelling, ids in zip(spellings, found.pieces(spellings), strict=True):
        assert b"".join(found.token_bytes[i] for i in ids) == spelling
