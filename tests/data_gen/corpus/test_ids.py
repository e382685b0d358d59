import json
import pickle
from collections import Counter
from itertools import islice

import pytest
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from data_gen.base.errors import InputError
from data_gen.corpus import ids as ids_module
from data_gen.corpus.ids import StepIds, tokenize_corpus
from data_gen.corpus.settings import Screen, Source
from data_gen.corpus.shards import read_steps
from tests.data_gen.corpus.kit import POLISH, build, byte_level, metaspace, texts, write_rows

QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@pytest.fixture
def corpus(tmp_path):
    words = [*POLISH, "</s>", "<s>", "<|endoftext|>", "\r\n", "\u2028", "e\u0301", "🙂"]
    path = write_rows(tmp_path / "a.jsonl", texts(words, 40, longest=40))
    build({"polish": Source(share=1, path=path)}, tmp_path / "corpus", steps=6)
    return tmp_path / "corpus"


def tokenize(corpus, tokenizer, bos_id, eos_id, name="ids"):
    out, added = corpus.with_name(name), []
    summary = tokenize_corpus(
        corpus, tokenizer, bos_id=bos_id, eos_id=eos_id, out=out, progress=added.append
    )
    step_ids = StepIds(out)
    assert summary["tokens"] == sum(len(ids) - 1 for ids in step_ids)
    assert sum(added) == json.loads((corpus / "corpus.json").read_text())["tokens"]
    return step_ids


def assert_ids_spell_the_steps(corpus, step_ids, tokenizer, bos_id, eos_id):
    """Walk each step's ids piece by piece, with the plain encoder as the oracle."""
    tokenizer.encode_special_tokens = True
    for pieces, ids in zip(read_steps(corpus), step_ids, strict=True):
        rest = iter(ids.tolist())
        if bos_id is None:
            assert next(rest) == eos_id
        for piece in pieces:
            if bos_id is not None:
                assert next(rest) == bos_id
            expected = tokenizer.encode(piece.text, add_special_tokens=False).ids
            found = list(islice(rest, len(expected)))
            assert found == expected
            assert not {bos_id, eos_id} & set(found)
            assert tokenizer.decode(found, skip_special_tokens=False) == piece.text
            if piece.ends_document:
                assert next(rest) == eos_id
        assert not list(rest)


@pytest.mark.parametrize(("make", "bos_id", "eos_id"), [(byte_level, None, 0), (metaspace, 0, 1)])
def test_ids_spell_each_steps_text(corpus, monkeypatch, make, bos_id, eos_id):
    monkeypatch.setattr(ids_module, "_BATCH_TOKENS", 1500)
    tokenizer = Tokenizer.from_str(make().to_str())
    step_ids = tokenize(corpus, tokenizer, bos_id, eos_id)
    assert_ids_spell_the_steps(corpus, step_ids, tokenizer, bos_id, eos_id)
    assert step_ids.lengths.tolist() == [len(ids) for ids in step_ids]


def test_truncation_padding_and_templates_are_off_and_left_as_they_were(corpus):
    dressed = Tokenizer.from_str(metaspace().to_str())
    dressed.enable_truncation(5)
    dressed.enable_padding(length=900)
    dressed.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    before = dressed.to_str()
    tokenize(corpus, dressed, 0, 1, "dressed")
    tokenize(corpus, metaspace(), 0, 1, "plain")
    written = [(corpus.with_name(name) / "ids.bin").read_bytes() for name in ("dressed", "plain")]
    assert written[0] == written[1]
    assert dressed.to_str() == before


def test_step_ids_pickle_without_their_ids(corpus):
    step_ids = tokenize(corpus, byte_level(), None, 0)
    pickled = pickle.dumps(step_ids)
    assert len(pickled) < 400
    assert pickle.loads(pickled)[-1].tolist() == step_ids[5].tolist()


def test_a_corpus_of_no_steps_has_no_ids(tmp_path):
    path = write_rows(tmp_path / "a.jsonl", texts(POLISH, 9))
    build({"polish": Source(share=1, path=path)}, tmp_path / "corpus", steps=0)
    assert len(tokenize(tmp_path / "corpus", byte_level(), None, 0)) == 0


def test_ids_cut_short_are_refused(corpus):
    tokenize(corpus, byte_level(), None, 0)
    path = corpus.with_name("ids") / "ids.bin"
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(InputError, match=r"ids\.bin is missing or damaged"):
        StepIds(path.parent)


def test_qwen_and_apt4_read_the_same_screened_real_text(real_data, tmp_path):
    folder = real_data / "tokenizers" / "qwen2.5"
    qwen = Tokenizer(models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt")))
    qwen.normalizer = normalizers.NFC()
    qwen.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(QWEN_WORDS), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    qwen.decoder = decoders.ByteLevel()
    qwen.add_special_tokens(["<|endoftext|>"])
    apt4 = Tokenizer.from_file(str(real_data / "tokenizers" / "apt4" / "tokenizer.json"))

    def rows(path, count):
        with (real_data / path).open(encoding="utf-8") as file:
            return [json.loads(line) for line in islice(file, count)]

    english = rows("corpus/en.jsonl", 40)
    for row, problem in zip(english[::2], rows("gsm8k/test.jsonl", 20), strict=True):
        row["text"] = f"PLANTED {problem['question']} {row['text']}"
    sources = {
        "polish": Source(share=0.8, path=str(real_data / "corpus" / "pl.jsonl")),
        "english": Source(share=0.2, path=write_rows(tmp_path / "en.jsonl", english)),
    }
    corpus = tmp_path / "corpus"
    screen = Screen(path=str(real_data / "gsm8k" / "test.jsonl"))
    summary = build(sources, corpus, qwen, steps=10, step_tokens=4000, screens=[screen])

    assert summary["sources"]["english"]["screened"] >= 3
    assert summary["sources"]["polish"]["screened"] == 0
    for pieces in read_steps(corpus):
        counts = Counter()
        for piece in pieces:
            counts[piece.source] += len(qwen.encode(piece.text)) + piece.ends_document
            assert "PLANTED" not in piece.text
        assert counts.total() == 4000
        assert abs(counts["english"] - 800) <= 2
    for tokenizer, bos_id, eos_id in [(qwen, None, 151643), (apt4, 1, 2)]:
        step_ids = tokenize(corpus, tokenizer, bos_id, eos_id)
        assert_ids_spell_the_steps(corpus, step_ids, tokenizer, bos_id, eos_id)
