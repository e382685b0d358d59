"""Finds documents that share 13 words in a row with a benchmark.

Words are runs of letters and digits, compared without case, so a copy is found whatever its
punctuation and line breaks.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from data_gen.base.errors import InputError

OVERLAP_WORDS = 13

_WORD = re.compile(r"[^\W_]+")
# GSM8K's answers hold calculator notes, which most copies of them leave out.
CALCULATOR_NOTE = re.compile(r"<<[^<>]*>>")


def _run_hashes(text: str) -> Iterator[int]:
    words = _WORD.findall(text.casefold())
    runs = zip(*(islice(words, start, None) for start in range(OVERLAP_WORDS)), strict=False)
    return map(hash, runs)


class Overlap:
    def __init__(self, texts: Iterable[str]) -> None:
        self._hashes: set[int] = set()
        for text in texts:
            for form in {text, CALCULATOR_NOTE.sub("", text)}:
                self._hashes.update(_run_hashes(form))
        if not self._hashes:
            raise InputError(
                f"The screen has no text of {OVERLAP_WORDS} words, so it could drop nothing. "
                "Check its `path` and `text_fields`."
            )

    def found_in(self, text: str) -> bool:
        return not self._hashes.isdisjoint(_run_hashes(text))
