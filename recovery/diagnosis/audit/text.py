"""What the user's own text costs in each tokenizer."""

from collections.abc import Collection
from typing import Any

from data_gen.base.errors import InputError
from recovery.tokens.vocabulary import Vocabulary

# Enough to compare tokenizers, and read in a second however large the corpus is.
MOST_CHARACTERS = 500_000


def compare_text(
    original: Vocabulary, new: Vocabulary, shared_ids: Collection[int], documents: list[str]
) -> dict[str, Any]:
    words = sum(len(text.split()) for text in documents)
    size = sum(len(text.encode()) for text in documents)
    found: dict[str, Any] = {"documents": len(documents), "words": words, "bytes": size}
    for name, vocabulary in (("original", original), ("new", new)):
        skipped = int(vocabulary.bos_id is not None)
        encoded = [ids[skipped:] for ids in vocabulary.encode_batch(documents)]
        tokens = sum(map(len, encoded))
        if not tokens:
            raise InputError(f"{vocabulary.origin} drops all of the text. Use another tokenizer.")
        written = zip(map(vocabulary.decode, encoded), documents, strict=True)
        found[name] = {
            "tokens": tokens,
            "tokens_per_word": tokens / words,
            "bytes_per_token": size / tokens,
            "altered_documents": sum(back not in (text, f" {text}") for back, text in written),
        }
    # Of the new tokenizer's running text, which is what its model will read.
    return found | {"shared_share": sum(i in shared_ids for ids in encoded for i in ids) / tokens}
