"""Tokens as the bytes that they stand for, and bytes as a tokenizer's pieces.

Decoding single tokens will not do: it drops the space of `▁ma` and turns `<0xC5>` into U+FFFD.
Nor will encoding, which puts a space before `5`. Both directions here work from the tokenizer's
JSON description, its `spec`.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from tokenizers import Tokenizer

Spec = dict[str, Any]

_FALLBACK = re.compile(r"<0x([0-9A-F]{2})>")
_STRAY_BYTE = re.compile("([\udc80-\udcff])")
_PARTS = ("normalizers", "pretokenizers", "decoders")

# Byte-level tokenizers write a printable byte as itself, and the others from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_LETTER_OF_BYTE = {byte: chr(byte) for byte in _PRINTABLE} | {
    byte: chr(0x100 + rank) for rank, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}
_BYTE_OF_LETTER = {letter: byte for byte, letter in _LETTER_OF_BYTE.items()}


def steps(component: Spec | None) -> Iterator[Spec]:
    """Yield the steps of a normalizer, pre-tokenizer or decoder, with sequences flattened."""
    if component and component["type"] == "Sequence":
        for part in next(component[key] for key in _PARTS if key in component):
            yield from steps(part)
    elif component:
        yield component


def _encoding_steps(spec: Spec) -> list[Spec]:
    return [*steps(spec["normalizer"]), *steps(spec["pre_tokenizer"])]


def is_byte_level(spec: Spec) -> bool:
    return any(step["type"] == "ByteLevel" for step in _encoding_steps(spec))


def space_marker(spec: Spec) -> str:
    """Return what a space is written as inside the tokens. It is empty if spaces are discarded."""
    shell = _shell(spec["normalizer"], spec["pre_tokenizer"])
    text = shell.normalizer.normalize_str("a b") if shell.normalizer else "a b"
    if shell.pre_tokenizer:
        text = "".join(word for word, _ in shell.pre_tokenizer.pre_tokenize_str(text))
    between = text.partition("a")[2].rpartition("b")[0]
    # A doubled space is a fault that the check of spelling names.
    return between[:1] if len(set(between)) == 1 else between


def _shell(normalizer: Spec | None, pre_tokenizer: Spec | None) -> Tokenizer:
    """Return a tokenizer with these two parts and no tokens."""
    model = {"type": "BPE", "vocab": {}, "merges": []}
    parts = {"model": model, "normalizer": normalizer, "pre_tokenizer": pre_tokenizer}
    return Tokenizer.from_str(json.dumps(parts))


def model_tokens(spec: Spec) -> dict[int, str]:
    vocab = spec["model"]["vocab"]
    if isinstance(vocab, dict):
        return {token_id: token for token, token_id in vocab.items()}
    return {token_id: token for token_id, (token, _score) in enumerate(vocab)}


def fallback_ids(spec: Spec) -> dict[int, int]:
    """Return the id of each byte's token `<0xNN>`, by the byte."""
    if not spec["model"].get("byte_fallback"):
        return {}
    matches = ((_FALLBACK.fullmatch(token), i) for i, token in model_tokens(spec).items())
    return {int(match[1], 16): token_id for match, token_id in matches if match}


def read_token_bytes(spec: Spec, special_ids: frozenset[int]) -> list[bytes | None]:
    """Return the bytes of each id, or None for a special token or a gap."""
    byte_level, marker = is_byte_level(spec), space_marker(spec)

    def spelled(token: str) -> bytes:
        if not byte_level:
            return token.replace(marker, " ").encode()
        try:
            return bytes([_BYTE_OF_LETTER[letter] for letter in token])
        except KeyError:
            return token.encode()

    found = {token_id: spelled(token) for token_id, token in model_tokens(spec).items()}
    normalizer = _shell(spec["normalizer"], None).normalizer
    maps_bytes = any(step["type"] == "ByteLevel" for step in steps(spec["normalizer"]))
    for added in spec["added_tokens"]:
        # Added tokens are matched in the text, before the pre-tokenizer applies. A normalized one
        # is matched as the normalizer writes it, with any space that this puts before it.
        is_normalized = added["normalized"] and normalizer is not None
        content = normalizer.normalize_str(added["content"]) if is_normalized else added["content"]
        is_text = byte_level and not (is_normalized and maps_bytes)
        found.setdefault(added["id"], content.encode() if is_text else spelled(content))
    found |= {token_id: bytes([byte]) for byte, token_id in fallback_ids(spec).items()}
    return [None if i in special_ids else found.get(i) for i in range(max(found) + 1)]


def find_pieces(
    tokenizer: Tokenizer,
    spec: Spec,
    spellings: Sequence[bytes],
    unk_id: int | None,
    table: Sequence[bytes | None] | None,
) -> list[list[int]]:
    """Return the ids that a tokenizer without a prefix space gives each spelling, or else none.

    With the `table` of its tokens' bytes, they spell exactly that: where its pipeline would change
    the spelling, in whatever way, its bare model splits it.
    """
    byte_level, fallback, marker = is_byte_level(spec), fallback_ids(spec), space_marker(spec)
    letters = {token for token in model_tokens(spec).values() if len(token) == 1}
    drops_unknown = unk_id is None and len(fallback) < 256

    def pieces(spelling: bytes, is_bare: bool) -> list[int | None]:
        text = spelling.decode(errors="surrogateescape")
        if byte_level:
            written = spelling.decode("latin-1").translate(_LETTER_OF_BYTE)
        else:
            written = text.replace(" ", marker)
        # Runs of text alternate with bytes that are no part of a whole character.
        runs = _STRAY_BYTE.split(text)
        if (byte_level or drops_unknown) and not letters.issuperset(written):
            return []
        if byte_level and (is_bare or len(runs) > 1):
            return [token.id for token in tokenizer.model.tokenize(written)]
        ids: list[int | None] = []
        for place, run in enumerate(runs):
            if place % 2:
                ids.append(fallback.get(ord(run) - 0xDC00))
            elif is_bare:
                ids += [token.id for token in tokenizer.model.tokenize(run.replace(" ", marker))]
            else:
                ids += tokenizer.encode(run, add_special_tokens=False).ids
        return ids

    def exact(spelling: bytes) -> list[int]:
        for is_bare in (False, True):
            ids = pieces(spelling, is_bare)
            known = [i for i in ids if i is not None and i != unk_id]
            if table is None:
                return known if len(known) == len(ids) else []
            parts = list(filter(None, (table[i] for i in known)))
            if len(parts) == len(ids) and b"".join(parts) == spelling:
                return known
        return []

    return list(map(exact, spellings))


def without_prefix_space(backend: Tokenizer, spec: Spec) -> Tokenizer:
    """Return the same tokenizer, which neither adds nor removes space at the ends of a text."""
    # A step that lengthens a lone letter adds a prefix, whatever its type.
    normalizers = [
        step
        for step in steps(spec["normalizer"])
        if step["type"] != "Strip" and len(_shell(step, None).normalizer.normalize_str("a")) == 1
    ]
    changes: dict[str, Spec] = {
        "Metaspace": {"prepend_scheme": "never"},
        "ByteLevel": {"add_prefix_space": False},
    }
    splitters = [
        step | changes.get(step["type"], {})
        for step in steps(spec["pre_tokenizer"])
        if step["type"] != "WhitespaceSplit"
    ]
    tokenizer = _shell(
        {"type": "Sequence", "normalizers": normalizers},
        {"type": "Sequence", "pretokenizers": splitters},
    )
    tokenizer.model = backend.model
    # Added in the order of their ids, the tokens get those ids again.
    tokenizer.add_tokens([token for _, token in sorted(backend.get_added_tokens_decoder().items())])
    tokenizer.encode_special_tokens = True
    return tokenizer
