"""When a greedy completion is over. Every engine follows this one rule."""

from collections.abc import Sequence
from itertools import takewhile

from evals.grader import first_line
from recovery.tokens.vocabulary import Vocabulary


def ending(vocabulary: Vocabulary, ids: Sequence[int], limit: int) -> tuple[str, bool] | None:
    """The completion and whether the limit in bytes cut it off, or None while it goes on."""
    table = vocabulary.token_bytes
    pieces = list(takewhile(bool, ((table[i] or b"") if i < len(table) else b"" for i in ids)))
    data = b"".join(pieces)
    text = data[:limit].decode(errors="replace")
    line, line_end = first_line(text)
    if line_end:
        return text[: text.index(line + line_end) + len(line + line_end)], False
    if len(data) >= limit:
        return text, True
    # A token without text, such as EOS, ends it too.
    return (text, False) if len(pieces) < len(ids) else None
