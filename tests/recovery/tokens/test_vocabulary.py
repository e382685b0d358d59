import json
import pickle
import shutil
import subprocess
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer

from data_gen.base.errors import InputError
from recovery.tokens.vocabulary import Vocabulary
from recovery.tokens.writer import check_reload
from tests.recovery import tiny

each_kind = pytest.mark.parametrize("kind", tiny.KINDS)
# A SentencePiece tokenizer cannot tell its own marker from a space.
texts = st.text(st.characters(codec="utf-8", exclude_characters="▁") | st.sampled_from(" \nżó1the"))
SAMPLES = ["Ala ma 12 ż\nA: 5", " 12", "  12 ", "\n\n", "", "1 234,5 − 😀"]


@pytest.fixture(scope="module")
def vocabularies(tmp_path_factory):
    return {
        kind: Vocabulary.load(tiny.save_tokenizer(tmp_path_factory.mktemp(kind), kind, tiny.POLISH))
        for kind in tiny.KINDS
    }


def load(folder, tokenizer, **configs):
    tokenizer.save(str(folder / "tokenizer.json"))
    for name, content in configs.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return Vocabulary.load(folder)


@pytest.mark.slow
@each_kind
@given(text=texts)
@example(text="<s></s><unk><|endoftext|> x</s>")
def test_the_tokens_bytes_spell_the_text(vocabularies, kind, text):
    vocabulary = vocabularies[kind]
    ids = vocabulary.encode(text)
    prefixed = {"byte_level": False, "sentencepiece": text, "unigram": text[:1].strip(" ")}[kind]
    assert vocabulary.decode(ids) == (" " if prefixed else "") + text
    bos = [] if vocabulary.bos_id is None else [vocabulary.bos_id]
    assert [i for i in ids if vocabulary.token_bytes[i] is None] == bos == ids[: len(bos)]
    assert not set(ids) & set(vocabulary.byte_twins)
    assert vocabulary.encode_batch([text, "1"]) == [ids, vocabulary.encode("1")]


@each_kind
@settings(max_examples=15)
@given(spellings=st.lists(st.binary(min_size=1) | texts.map(str.encode), max_size=20))
@example(spellings=[b"5", b" liczb", b" ", b" liczb\xc5", b"\xbc\xc3\xb3", b"a  "])
@example(spellings=[b"</s>", b"<|endoftext|>"])
def test_pieces_spell_exactly_the_bytes(vocabularies, kind, spellings):
    vocabulary = vocabularies[kind]
    found = vocabulary.pieces(spellings)
    assert [b"".join(vocabulary.token_bytes[i] for i in ids) for ids in found] == spellings


@each_kind
def test_pieces_merge_beside_a_stray_byte(vocabularies, kind):
    word, broken = vocabularies[kind].pieces([b" liczb", b" liczb\xff"])
    assert len(word) < len(b" liczb")
    assert broken[:-1] == word


@pytest.mark.parametrize(
    ("kind", "bos", "eos"),
    [
        ("byte_level", None, "<|endoftext|>"),
        ("sentencepiece", 1, "</s>"),
        ("unigram", None, "</s>"),
    ],
)
def test_special_ids_of_a_lone_file(tmp_path, kind, bos, eos):
    tiny.tokenizer(kind).save(str(tmp_path / "mine.json"))
    vocabulary = Vocabulary.load(tmp_path / "mine.json")
    assert vocabulary.bos_id == bos
    assert vocabulary.eos_id == vocabulary.pad_id == vocabulary.backend.token_to_id(eos)


@pytest.mark.parametrize(
    ("named", "configured", "eos"),
    [
        ("<|im_end|>", ["</s>"], "</s>"),
        ("<|im_end|>", ["<|im_end|>", "</s>"], "</s>"),
        ("<|im_end|>", [], "</s>"),
        ("<stop>", [], "<stop>"),
        ("</s>", ["<stop>"], "<stop>"),
        ("<stop>", ["a"], "<stop>"),
        ("<stop>", ["<unk>"], "<stop>"),
    ],
)
def test_the_end_of_a_document_among_files_that_disagree(tmp_path, named, configured, eos):
    tokenizer = tiny.tokenizer("sentencepiece")
    tokenizer.add_special_tokens(["<|im_end|>", "<stop>"])
    vocabulary = load(
        tmp_path,
        tokenizer,
        tokenizer_config={"eos_token": {"content": named}},
        generation_config={"eos_token_id": [tokenizer.token_to_id(name) for name in configured]},
    )
    assert vocabulary.eos_id == tokenizer.token_to_id(eos)
    vocabulary.save(tmp_path / "saved")
    assert Vocabulary.load(tmp_path / "saved").roles == vocabulary.roles


def test_decode_tolerates_what_a_model_can_sample(vocabularies):
    vocabulary = vocabularies["sentencepiece"]
    half = vocabulary.backend.token_to_id("<0xC5>")
    ids = [*vocabulary.encode("12"), vocabulary.eos_id, vocabulary.size, -100, half]
    assert vocabulary.decode(ids) == " 12\ufffd"


def test_stored_truncation_padding_and_dropout_are_ignored(tmp_path):
    tokenizer = tiny.tokenizer("byte_level")
    expected = [tokenizer.encode(text).ids for text in tiny.ENGLISH]
    tokenizer.enable_truncation(3)
    tokenizer.enable_padding(length=500)
    tokenizer.model.dropout = 0.9
    assert load(tmp_path, tokenizer).encode_batch(tiny.ENGLISH) == expected


def test_byte_tokens_that_were_trained_as_special_keep_their_bytes(tmp_path):
    tokenizer = tiny.tokenizer("sentencepiece")
    tokenizer.add_special_tokens([f"<0x{byte:02X}>" for byte in range(256)])
    vocabulary = load(tmp_path, tokenizer)
    assert vocabulary.decode(vocabulary.encode("ż\n")) == " ż\n"


def test_gaps_and_ordinary_added_tokens(tmp_path):
    tokenizer = Tokenizer(models.BPE({"a": 0, "Ġ": 1, "</s>": 2, "b": 5}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    vocabulary = load(tmp_path, tokenizer, tokenizer_config={"eos_token": "</s>"})
    assert vocabulary.token_bytes == [b"a", b" ", None, None, None, b"b"]
    assert vocabulary.pieces([b"a b", b"a c"]) == [[0, 1, 5], []]

    tokenizer = tiny.tokenizer("byte_level")
    tokenizer.add_tokens([AddedToken("łó")])  # Both letters are also in the byte alphabet.
    vocabulary = load(tmp_path, tokenizer)
    assert vocabulary.token_bytes[-1] == "łó".encode()
    assert vocabulary.pieces(["łół".encode()]) == [tokenizer.encode("łół").ids]


def test_a_lossy_tokenizer_has_no_pieces_for_what_it_cannot_write(tmp_path):
    spec = json.loads(tiny.tokenizer("unigram").to_str())
    spec["model"]["byte_fallback"] = False
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.normalizer = normalizers.Strip()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    vocabulary = load(tmp_path, tokenizer)
    spaced, unknown, stray = vocabulary.pieces([b" the", " żthe".encode(), b"the\xc5"])
    assert (vocabulary.decode(spaced), unknown, stray) == (" the", [], [])
    vocabulary.check_writes("1 + 2")
    with pytest.raises(InputError, match="turns '1\\\\n2' into ' 1 2'"):
        vocabulary.check_writes("1\n2")


def _changed(kind, **parts):
    tokenizer = tiny.tokenizer(kind)
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    return tokenizer


@pytest.mark.parametrize(
    ("tokenizer", "reason"),
    [
        (Tokenizer(models.WordPiece({"[UNK]": 0})), "is a WordPiece tokenizer"),
        (Tokenizer(models.BPE({"a": 0}, [], end_of_word_suffix="</w>")), "marks words with '</w>'"),
        (Tokenizer(models.BPE()), "has no tokens"),
        (Tokenizer(models.BPE({"a": 0}, [])), "no token that ends a document"),
        (Tokenizer(models.BPE({"a": 0}, [], unk_token="<unk>")), "no unknown token"),
        (_changed("unigram", pre_tokenizer=pre_tokenizers.Whitespace()), "discards the spaces"),
        (
            _changed(
                "sentencepiece",
                post_processor=processors.TemplateProcessing(
                    "<s> <s> $A", special_tokens=[("<s>", 1)]
                ),
            ),
            "before every text",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_tokenizer_that_cannot_work_is_refused_with_the_reason(tmp_path, tokenizer, reason):
    with pytest.raises(InputError, match=reason):
        load(tmp_path, tokenizer)


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json", "config.json"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tiny.save_tokenizer(tmp_path, "byte_level") / name).write_text('{"model": ')
    with pytest.raises(InputError, match=name):
        Vocabulary.load(tmp_path)


def test_vocab_and_merges_need_their_class(tmp_path):
    tokenizer = tiny.tokenizer("byte_level")
    tokenizer.model.save(str(tmp_path))
    with pytest.raises(InputError, match="Set tokenizer_class"):
        Vocabulary.load(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    vocabulary = Vocabulary.load(tmp_path)
    assert vocabulary.encode(tiny.ENGLISH[0]) == tokenizer.encode(tiny.ENGLISH[0]).ids
    assert vocabulary.eos_id == tokenizer.token_to_id("<|endoftext|>")


@each_kind
def test_copies_for_transformers_and_other_processes_give_the_same_ids(vocabularies, kind):
    vocabulary = vocabularies[kind]
    samples = [*SAMPLES, "a</s><|endoftext|>"]
    expected = vocabulary.encode_batch(samples)
    converted = vocabulary.for_transformers()
    assert converted(samples)["input_ids"] == expected
    assert (converted.eos_token_id, converted.pad_token_id) == (
        vocabulary.eos_id,
        vocabulary.pad_id,
    )
    assert len(converted) == vocabulary.size
    converted(samples, padding=True, truncation=True, max_length=2)
    assert vocabulary.encode_batch(samples) == expected
    assert pickle.loads(pickle.dumps(converted))(samples)["input_ids"] == expected
    assert pickle.loads(pickle.dumps(vocabulary)).encode_batch(samples) == expected


@each_kind
@pytest.mark.parametrize("family", [*tiny.FAMILIES, "phi3", None])
def test_a_saved_tokenizer_keeps_its_ids_beside_any_model(vocabularies, tmp_path, kind, family):
    vocabulary = vocabularies[kind]
    if family:
        stale = {"model_type": family, "eos_token_id": [1, 7], "pad_token_id": 9}
        (tmp_path / "config.json").write_text(json.dumps(stale))
    (tmp_path / "special_tokens_map.json").write_text('{"eos_token": "<old>"}')
    vocabulary.save(tmp_path)
    again = Vocabulary.load(tmp_path)
    assert (again.roles, again.backend.to_str()) == (vocabulary.roles, vocabulary.backend.to_str())
    plain = AutoTokenizer.from_pretrained(tmp_path)
    assert plain(SAMPLES)["input_ids"] == vocabulary.encode_batch(SAMPLES)


def test_a_saved_tokenizer_also_loads_where_code_is_trusted(vocabularies, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    monkeypatch.setattr(sys, "path", list(sys.path))
    vocabulary = vocabularies["sentencepiece"]
    vocabulary.save(tmp_path / "model")
    (tmp_path / "model" / "config.json").write_text('{"model_type": "qwen2"}')
    trusted = AutoTokenizer.from_pretrained(tmp_path / "model", trust_remote_code=True)
    assert trusted(SAMPLES)["input_ids"] == vocabulary.encode_batch(SAMPLES)


def test_the_check_at_saving_sees_a_substituted_tokenizer(vocabularies, tmp_path):
    vocabulary = vocabularies["sentencepiece"]
    vocabulary.save(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "Qwen2Tokenizer"}')
    with pytest.raises(RuntimeError, match="as Qwen2Tokenizer"):
        check_reload(vocabulary.backend, vocabulary.roles, None, tmp_path)


def test_saving_does_not_write_through_a_link(vocabularies, tmp_path):
    (tmp_path / "blob").write_text("kept")
    (tmp_path / "tokenizer.json").symlink_to(tmp_path / "blob")
    vocabularies["byte_level"].save(tmp_path)
    assert (tmp_path / "blob").read_text() == "kept"


@pytest.mark.slow
def test_reading_a_tokenizer_imports_neither_torch_nor_transformers(tmp_path):
    program = (
        "import sys; from recovery.tokens.vocabulary import Vocabulary;"
        "import recovery.arms.transplant.settings;"
        "Vocabulary.load(sys.argv[1]).pieces([b'1']);"
        "print(sorted({'torch', 'transformers'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", program, tiny.save_tokenizer(tmp_path, "unigram")]
    assert subprocess.check_output(command, text=True) == "[]\n"


def test_real_apt4_beside_a_qwen2_config(real_data, tmp_path):
    folder = real_data / "tokenizers" / "apt4"
    apt4 = Vocabulary.load(folder)
    assert (apt4.size, apt4.bos_id, apt4.eos_id, apt4.pad_id) == (32_000, 1, 2, 2)
    assert len(apt4.byte_twins) == 94
    shutil.copyfile(real_data / "tokenizers" / "qwen2.5" / "config.json", tmp_path / "config.json")
    apt4.save(tmp_path)
    with (real_data / "corpus" / "pl.jsonl").open(encoding="utf-8") as lines:
        samples = SAMPLES + [json.loads(next(lines))["text"] for _ in range(5)]
    original = Tokenizer.from_file(str(folder / "tokenizer.json"))
    expected = [original.encode(text).ids for text in samples]
    assert AutoTokenizer.from_pretrained(tmp_path)(samples)["input_ids"] == expected
    assert apt4.encode_batch(samples) == expected
