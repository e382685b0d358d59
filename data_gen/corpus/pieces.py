"""Encoding text as pretraining needs it, and cutting it to a number of tokens."""

import json

from tokenizers import Tokenizer

# A cut of the right count is sought this far from a token boundary. Long tokens fit inside.
_SEARCH_CHARACTERS = 24


def plain_tokenizer(tokenizer: Tokenizer) -> Tokenizer:
    """Return a copy that encodes all of a text, adds nothing, and reads `</s>` as plain text."""
    state = json.loads(tokenizer.to_str())
    state.update(truncation=None, padding=None, post_processor=None)
    if state["model"].get("dropout"):
        state["model"]["dropout"] = None
    copy = Tokenizer.from_str(json.dumps(state))
    copy.encode_special_tokens = True
    return copy


def count_tokens(tokenizer: Tokenizer, texts: list[str]) -> list[int]:
    return list(map(len, tokenizer.encode_batch_fast(texts, add_special_tokens=False)))


def longest_piece(tokenizer: Tokenizer, text: str, start: int, room: int) -> tuple[int, int]:
    """Return where to end a piece of `text` that begins at `start`, and its count of tokens.

    The count is at most `room`. It is of the piece encoded on its own, plus one if it ends the
    text. Only about as much text as fits is encoded, so a long document costs no more than many
    short ones.
    """
    width = 5 * room + _SEARCH_CHARACTERS
    while True:
        encoding = tokenizer.encode(text[start : start + width], add_special_tokens=False)
        if len(encoding) > room or start + width >= len(text):
            break
        width *= 2
    if len(encoding) < room:
        return len(text), len(encoding) + 1

    def count(end: int) -> int:
        return count_tokens(tokenizer, [text[start:end]])[0]

    boundary = start + encoding.offsets[room - 1][1]
    best_end, best_count = start, 0
    # A character may span several tokens, and the last word may split differently once cut.
    for shift in sorted(range(-_SEARCH_CHARACTERS, _SEARCH_CHARACTERS + 1), key=abs):
        end = boundary + shift
        if not start < end < len(text):
            continue
        tokens = count(end)
        if best_count < tokens <= room:
            best_end, best_count = end, tokens
            if tokens == room:
                break
    return best_end, best_count
