"""Checking by behaviour that tokens spell what was encoded, whatever the tokenizer's pipeline."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from tokenizers import Tokenizer

from data_gen.base.errors import InputError

Decode = Callable[[list[int]], str]

# Any sensible normalizer leaves this alone. What happens to other characters is the audit's matter.
_PLAIN = "the cat is 12, or 3.5 in a box"
# Few vocabularies have all of these, so a decoder has to put their bytes together.
_RARE = ("góra", "żółw", "東", "😀")
# Such a token is seldom in running text, so a fault in it is no reason to refuse the tokenizer.
MARKUP = re.compile(r"[\s▁]*[<\[].*[>\]]\s*", re.DOTALL)


def check_spelling(backend: Tokenizer, decode: Decode, origin: Path) -> None:
    """Refuse a tokenizer whose tokens do not spell a plain text, or one with an added word."""
    bare = _without_added_tokens(backend)
    writable = (one for one in _PLAIN if one == " " or one in decode(bare.encode(one).ids))
    text = " ".join("".join(writable).split())
    if (written := decode(bare.encode(text).ids)).removeprefix(" ") != text:
        raise InputError(
            f"{origin} turns {text!r} into {written!r}. Its normalizer or pre-tokenizer adds or "
            "drops characters within a text, as when a prefix space is added after splitting."
        )
    for word, text, written in misspelled_words(backend, decode):
        if not MARKUP.fullmatch(word):
            raise InputError(
                f"{origin} turns {text!r} into {written!r}, because of its added token {word!r}. "
                "The token swallows a space (lstrip, rstrip), gets a prefix space after it, or has "
                "the id of a token with other bytes. Remove it, or make it an ordinary token."
            )


def added_token_warnings(backend: Tokenizer, decode: Decode) -> list[str]:
    """Warn of the first markup that changes the spaces round it, in training and in use alike."""
    return [
        f"The added token {word!r} turns {text!r} into {written!r}."
        for word, text, written in islice(misspelled_words(backend, decode), 1)
    ]


def check_decoder(backend: Tokenizer, decode: Decode, origin: Path) -> None:
    """Refuse a tokenizer that its users would decode wrongly."""
    if fault := misdecoded(backend, decode):
        text, written = fault
        raise InputError(
            f"transformers would decode {text!r} as {written!r} with {origin}, and the usual "
            "decoder for its kind is wrong too. Correct its decoder, or remove the added token."
        )


def misdecoded(backend: Tokenizer, decode: Decode) -> tuple[str, str] | None:
    """Return a text that the tokenizer's own decoder gets wrong, and what it writes, or None."""

    def encode(text: str) -> list[int]:
        return backend.encode(text, add_special_tokens=False).ids

    words = [word for word in (*_PLAIN.split(), *_RARE) if decode(encode(word)).strip() == word]
    for text in (" ".join(words), *(text for _, text in _texts(backend, decode))):
        ids = encode(text)
        ours, theirs = decode(ids), backend.decode(ids)
        if ours.split() != theirs.split():
            return ours, theirs
    return None


def misspelled_words(backend: Tokenizer, decode: Decode) -> Iterator[tuple[str, str, str]]:
    """Yield each added token that changes a text round it, with the text and what it becomes."""
    bare = _without_added_tokens(backend)
    for word, text in _texts(backend, decode):
        written = decode(backend.encode(text, add_special_tokens=False).ids)
        # The rest of the tokenizer may change the text too, as by lowering its case.
        if written.removeprefix(" ") != text and written != decode(bare.encode(text).ids):
            yield word, text, written


def _texts(backend: Tokenizer, decode: Decode) -> Iterator[tuple[str, str]]:
    """Yield each added token with texts that put it among spaces, letters and commas."""
    added = [token for _, token in sorted(backend.get_added_tokens_decoder().items())]
    taken, bare = {token.content.strip() for token in added}, _without_added_tokens(backend)
    free = [one for one in "aeiost," if one not in taken and one in decode(bare.encode(one).ids)]
    letter = free[0] if free else ""
    comma = "," if "," in free else ""
    for word in (token.content for token in added if not token.special):
        for before, after in ((" ", " "), ("", ""), (" ", comma)):
            yield word, f"{letter}{before}{word}{after}{letter}"


def _without_added_tokens(backend: Tokenizer) -> Tokenizer:
    bare = Tokenizer(backend.model)
    bare.normalizer, bare.pre_tokenizer = backend.normalizer, backend.pre_tokenizer
    return bare
