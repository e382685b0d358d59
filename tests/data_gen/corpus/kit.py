"""Small texts, tokenizers and builds for the corpus tests."""

import json
import random
from functools import cache

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from data_gen.corpus.mixture import build_corpus
from data_gen.corpus.shards import read_steps

POLISH = "żółć gęślą jaźń pięć ćma łódź się że kot 12 7,5 zł".split()  # noqa: SIM905
ENGLISH = "the quick brown fox jumps over a lazy dog and 345 others".split()  # noqa: SIM905


def texts(words, count, longest=120, tag="d"):
    rng = random.Random(count)
    return [
        f"#{tag}{index} " + " ".join(rng.choices(words, k=rng.randint(3, longest))) + "."
        for index in range(count)
    ]


def write_rows(path, rows):
    rows = [{"text": row} if isinstance(row, str) else row for row in rows]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), "utf-8")
    return str(path)


@cache
def byte_level():
    """Of Qwen's kind, and trained on English, so a Polish letter takes two tokens."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=300,
        special_tokens=["<|endoftext|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts(ENGLISH, 20), trainer)
    return tokenizer


@cache
def metaspace():
    """Of APT4's kind: every text gains a leading space, and unknown letters fall back to bytes."""
    tokenizer = Tokenizer(models.BPE(byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", left=1),
        ]
    )
    special = ["<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=330, special_tokens=special, show_progress=False)
    tokenizer.train_from_iterator(texts(POLISH, 20), trainer)
    state = json.loads(tokenizer.to_str())
    del state["added_tokens"][2:]
    return Tokenizer.from_str(json.dumps(state))


def build(sources, out, tokenizer=None, **changes):
    settings = {
        "steps": 12,
        "step_tokens": 400,
        "held_out_bytes": 1000,
        "seed": 0,
        "screens": [],
        "progress": lambda tokens: None,
    }
    return build_corpus(sources, tokenizer or byte_level(), out=out, **settings | changes)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def trained_documents(folder):
    """Each source's finished documents, joined again. Only a document's start has a `#`."""
    finished, begun = {}, {}
    for pieces in read_steps(folder):
        # Within a step the rest of a cut document may come after other documents.
        for source, head in list(begun.items()):
            own = [piece for piece in pieces if piece.source == source]
            rests = [piece for piece in own if not piece.text.startswith("#")]
            if own:
                (rest,) = rests
                pieces[pieces.index(rest)] = rest._replace(text=head + rest.text)
                del begun[source]
        for text, source, ends_document in pieces:
            if ends_document:
                finished.setdefault(source, []).append(text)
            else:
                begun[source] = text
    return finished
