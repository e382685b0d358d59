"""When a greedy completion is over. Every engine follows this one rule."""

from collections.abc import Sequence

from evals.grader import first_line
from recovery.arms.vocabulary import Vocabulary


def ending(vocabulary: Vocabulary, ids: Sequence[int], limit: int) -> tuple[str, bool] | None:
    """The completion and whether the limit in bytes cut it off, or None while it goes on."""
    data = b""
    for token in ids:
        piece = vocabulary.token_bytes[token] if token < len(vocabulary.token_bytes) else None
        data += piece or b""
        text = data[:limit].decode(errors="replace")
        line, line_end = first_line(text)
        if line_end:
            return text[: text.index(line + line_end) + len(line + line_end)], False
        if not piece:
            return text, False
        if len(data) >= limit:
            return text, True
    return None
