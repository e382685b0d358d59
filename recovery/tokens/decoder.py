"""Making a tokenizer's decoder write the bytes that its tokens stand for.

A study reads those bytes and never uses the decoder, but whoever loads the model does. No id
depends on the decoder, so it can be replaced at any time, even after training.
"""

import re
from collections.abc import Sequence

from tokenizers import Regex, Tokenizer, decoders

from recovery.tokens import token_bytes
from recovery.tokens.token_bytes import Spec

# Unicode keeps this code point for a program's internal use, so no text has it.
_MARK = "\ufdd0"


def right_decoder(
    backend: Tokenizer, spec: Spec, spellings: Sequence[bytes | None], *, adds_space: bool
) -> decoders.Decoder:
    """Build the decoder for this kind of tokenizer. `spellings` holds the bytes of each id."""
    steps: list[decoders.Decoder]
    if token_bytes.is_byte_level(spec):
        steps = _byte_level_steps(backend, spellings)
    else:
        steps = [decoders.Replace(token_bytes.space_marker(spec), " ")]
        if token_bytes.fallback_ids(spec):
            steps.append(decoders.ByteFallback())
        steps.append(decoders.Fuse())
    if adds_space:
        steps.append(decoders.Strip(" ", 1, 0))
    return decoders.Sequence(steps)


def _byte_level_steps(
    backend: Tokenizer, spellings: Sequence[bytes | None]
) -> list[decoders.Decoder]:
    """Return `ByteLevel`, with steps round it that protect the added words that it would misread.

    It takes the `ó` of an added word for the byte F3, and so writes `g�ra`. But it leaves alone a
    token with a character outside its alphabet, so such words carry a mark through that step.
    """
    plain = decoders.ByteLevel()
    misread = [
        re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", token.content)
        for i, token in sorted(backend.get_added_tokens_decoder().items())
        if spellings[i] and plain.decode([token.content]).encode() != spellings[i]
    ]
    if not misread:
        return [plain]
    before_word = Regex(f"^(?=(?:{'|'.join(misread)})$)")
    return [decoders.Replace(before_word, _MARK), plain, decoders.Replace(_MARK, "")]
