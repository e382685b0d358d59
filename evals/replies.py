"""What can be told of a reply from its text alone: its language, and whether it loops."""

from collections import Counter
from collections.abc import Iterable

import regex

# A stretch of so many characters is some four words, which prose seldom says twice.
_STRETCH = 20
_MOST_REPEATED = 1 / 3
_UNSPACED = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]\p{M}*"
)


def language_of(text: str) -> str | None:
    """Return the code that py3langid gives the text, or None if it has no letter."""
    import py3langid

    return py3langid.classify(text)[0] if any(map(str.isalpha, text)) else None


def usual_language(texts: Iterable[str]) -> str | None:
    """Return the commonest code. A language that py3langid lacks gets that of its nearest kin."""
    codes = Counter(filter(None, map(language_of, texts)))
    return max(codes, key=codes.__getitem__, default=None)


def loops(text: str) -> bool:
    """Tell whether over a third of the text says again what it has said, word for word.

    All numbers count as the same, since a model that loops often counts up as it does.
    """
    text = regex.sub(r"\d+", "0", text)
    stretches = [text[start : start + _STRETCH] for start in range(len(text) - _STRETCH + 1)]
    return len(stretches) - len(set(stretches)) > _MOST_REPEATED * len(stretches)


def count_words(text: str) -> int:
    """A letter of a script without spaces counts as a word, or a whole reply would be one."""
    return len(_UNSPACED.sub(" x ", text).split())
