"""Sentences of any language's text, which serve as prompts where there are no conversations."""

import regex

# A sentence ends with its line, or with a script's own stop and any closing quotes or brackets.
# A stop that is as wide as a letter, as in Chinese, needs no space after it.
_SENTENCE = regex.compile(
    r"\S.*?(?:\p{Sentence_Terminal}+[\p{Pe}\p{Pf}\p{Quotation_Mark}]*(?=\s+\P{Ll}|\s*$)"
    r"|[\p{Sentence_Terminal}&&[\p{ea=W}\p{ea=F}]]+|$)",
    regex.MULTILINE | regex.V1,
)
_FEWEST_BYTES, _MOST_BYTES = 25, 240


def sentences(text: str) -> list[str]:
    """List the sentences that are of a question's length and mostly letters.

    Where the text has none, its beginning stands in, so that only a blank text gives nothing.
    """
    if not text.strip():
        return []
    found = [one for one in _SENTENCE.findall(text) if _is_prompt(one)]
    return found or [beginning(text.strip().encode()[:_MOST_BYTES].decode(errors="ignore"))]


def beginning(sentence: str) -> str:
    """Return about the first two thirds of it, in whole words if spaces part its words."""
    start = sentence[: 1 + 2 * len(sentence) // 3]
    words = start.rsplit(maxsplit=1)[0]
    return words if len(words) >= len(start) // 3 else start


def _is_prompt(sentence: str) -> bool:
    letters = len(regex.findall(r"[\p{L}\p{M}]", sentence))
    return _FEWEST_BYTES <= len(sentence.encode()) <= _MOST_BYTES and letters > 0.7 * len(sentence)
