"""Tokens that were added to a trained tokenizer, which its files often record badly."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer

from data_gen.base.errors import InputError
from recovery.models import files
from recovery.tokens import token_bytes
from recovery.tokens.token_bytes import Spec

_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def add_from_config(backend: Tokenizer, settings: dict[str, Any], origin: Path) -> None:
    """Add the tokens that only tokenizer_config.json lists. Models have rows for them too."""
    known = {token.content for token in backend.get_added_tokens_decoder().values()}
    try:
        listed = sorted(
            (int(i), AddedToken(one["content"], **{k: one[k] for k in _FLAGS if k in one}))
            for i, one in (settings.get("added_tokens_decoder") or {}).items()
            if one["content"] not in known
        )
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError(
            f"{origin}: added_tokens_decoder in {files.TOKENIZER_CONFIG} must give each id a "
            "token with its `content`. Fetch the file again."
        ) from None
    for token_id, token in listed:
        backend.add_tokens([token])
        check_id(backend, token.content, token_id, f"{origin}: {files.TOKENIZER_CONFIG}")


def check_id(backend: Tokenizer, token: str, declared: int, place: object) -> None:
    """Refuse an added token that the library has numbered anew, which would give it another row."""
    if (found := backend.token_to_id(token)) != declared:
        raise InputError(
            f"{place} gives the added token {token!r} the id {declared}, but it loads as {found}. "
            "That happens when a vocabulary is pruned or replaced, or already has the token. "
            "Correct or remove the entry."
        )


def check_unique_ids(backend: Tokenizer, origin: Path) -> None:
    tokens = defaultdict(list)
    for token, token_id in backend.get_vocab().items():
        tokens[token_id].append(token)
    if shared := [token_id for token_id, names in tokens.items() if len(names) > 1]:
        first, second = sorted(tokens[min(shared)])[:2]
        raise InputError(
            f"{origin} gives the id {min(shared)} to both {first!r} and {second!r}. After pruning "
            "a vocabulary, number its tokens from 0 without gaps, and then the added ones."
        )


def tidied(backend: Tokenizer, spec: Spec) -> Tokenizer:
    """Return the tokenizer with special tokens under their own names, and byte tokens ordinary.

    A normalizer would rename `<s>` to `▁<s>`. A trainer takes `<0xNN>` only as special tokens, and
    decoding would then skip their bytes.
    """

    def is_renamed(token: Spec) -> bool:
        name, normalizer = token["content"], backend.normalizer
        return bool(token["special"] and normalizer and normalizer.normalize_str(name) != name)

    fallback = set(token_bytes.fallback_ids(spec).values())
    added = [
        token | {"normalized": False} if is_renamed(token) else token
        for token in spec["added_tokens"]
        if token["id"] not in fallback
    ]
    if added == spec["added_tokens"]:
        return backend
    return Tokenizer.from_str(json.dumps(spec | {"added_tokens": added}))
