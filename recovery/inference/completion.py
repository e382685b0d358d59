"""When a greedy completion is over. Every engine follows this one rule."""

from collections.abc import Sequence
from typing import NamedTuple

from evals.grader import first_line
from recovery.tokens.vocabulary import Vocabulary


class Ending(NamedTuple):
    """A completion is `cut_off` if its limit came before its end."""

    completion: str
    cut_off: bool


def ending(vocabulary: Vocabulary, ids: Sequence[int], limit: int) -> Ending | None:
    """Return how the completion with these ids has ended, or None while it goes on.

    It ends with its first line that is not blank, at a token without text such as EOS, or at the
    `limit`. That is in bytes, so that it is the same for every tokenizer.
    """
    spellings, pieces = vocabulary.token_bytes, []
    for token in ids:
        # A model may have more rows than its tokenizer has tokens.
        if token >= len(spellings) or not (piece := spellings[token]):
            break
        pieces.append(piece)
    written = b"".join(pieces)
    text = written[:limit].decode(errors="replace")
    line, line_end = first_line(text)
    if line_end:
        whole_line = line + line_end
        return Ending(text[: text.index(whole_line) + len(whole_line)], cut_off=False)
    if len(written) >= limit:
        return Ending(text, cut_off=True)
    if len(pieces) < len(ids):
        return Ending(text, cut_off=False)
    return None
