"""What a swap saves or costs: in each language's tokens, and in parameters."""

from itertools import accumulate, pairwise, product
from typing import Any

from recovery.models import files
from recovery.tokens.vocabulary import Vocabulary


def compare_cost(original: Vocabulary, new: Vocabulary, documents: list[str]) -> dict[str, Any]:
    old_ends, new_ends = ([_ends(one, text) for text in documents] for one in (original, new))
    before, after = (
        sum(len(ids) - (one.bos_id is not None) for ids in one.encode_batch(documents))
        for one in (original, new)
    )
    counted = crossing = cutting = 0
    for old, ends in zip(old_ends, new_ends, strict=True):
        if old and ends:
            boundaries = set(old)
            for start, end in pairwise(ends):
                counted += 1
                crossing += not boundaries.isdisjoint(range(start + 1, end))
                cutting += not boundaries >= {start, end}
    return {
        "words": sum(len(text.split()) for text in documents),
        "bytes": sum(len(text.encode()) for text in documents),
        "original_tokens": before,
        "new_tokens": after,
        "saved": 1 - after / before,
        "crossing": crossing / counted if counted else None,
        # Such a token is no run of whole old ones, so the model has never read the like.
        "cutting": cutting / counted if counted else None,
    }


def _ends(vocabulary: Vocabulary, text: str) -> list[int] | None:
    """From 0 on, the byte at which each token ends. None where the tokens spell another text."""
    parts = [vocabulary.token_bytes[i] or b"" for i in vocabulary.encode(text)]
    spelled, data = b"".join(parts), text.encode()
    if spelled not in (data, b" " + data):
        return None
    ends = accumulate(map(len, parts), initial=len(data) - len(spelled))
    return sorted({max(0, end) for end in ends})


def break_even(languages: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    """For a language that gains and one that loses, the first's share of the bytes at no change."""
    saved = {
        label: (one["original_tokens"] - one["new_tokens"]) / one["bytes"]
        for label, one in languages.items()
    }
    return [
        {"gains": a, "loses": b, "share": saved[b] / (saved[b] - saved[a])}
        for a, b in product(saved, repeat=2)
        if saved[a] > 0 > saved[b]
    ]


def compare_parameters(original: Vocabulary, new: Vocabulary) -> dict[str, int] | None:
    """Of the embeddings and the head. None without the model's config.json."""
    folder = original.origin if original.origin.is_dir() else original.origin.parent
    config = files.read_config(folder / files.CONFIG)
    keys = ("vocab_size", "hidden_size", "tie_word_embeddings")
    if "model_type" in config and not config.keys() >= set(keys):
        # It knows each family's names and defaults, but takes seconds to import.
        from transformers import CONFIG_MAPPING

        if config["model_type"] in CONFIG_MAPPING:
            read = files.as_config(config).get_text_config()
            config = {key: getattr(read, key) for key in keys if hasattr(read, key)}
    if not config.keys() >= set(keys):
        return None
    a_token = config["hidden_size"] * (1 if config["tie_word_embeddings"] else 2)
    before, after = config["vocab_size"] * a_token, new.size * a_token
    return {"original": before, "new": after, "change": after - before}
