"""Finds documents that share 13 words in a row with a benchmark.

Words are runs of letters and digits, compared without case, so a copy is found whatever its
punctuation and line breaks.
"""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pyarrow
from numpy.typing import NDArray

from data_gen.base.errors import InputError

OVERLAP_WORDS = 13

# GSM8K's answers hold calculator notes, which most copies of them leave out.
CALCULATOR_NOTE = re.compile(r"<<[^<>]*>>")
# Enough for NumPy to do the work, which it does without Python's lock, and few enough for a cache.
_LOT_CHARACTERS = 2**17
_SIEVE_BITS = 24

Hashes = NDArray[np.uint64]


class Overlap:
    def __init__(self, texts: Iterable[str]) -> None:
        forms = [form for text in texts for form in {text, CALCULATOR_NOTE.sub("", text)}]
        self._hashes = np.sort(np.concatenate([_runs(lot)[0] for lot in _lots(forms)]))
        if not len(self._hashes):
            raise InputError(
                f"The screen has no text of {OVERLAP_WORDS} words, so it could drop nothing. "
                "Check its `path` and `text_fields`."
            )
        # It spares most runs the search.
        self._sieve = np.zeros(2**_SIEVE_BITS, dtype=bool)
        self._sieve[self._hashes >> (64 - _SIEVE_BITS)] = True

    def found_in(self, text: str) -> bool:
        return self._found([text])[0]

    def found_in_each(self, texts: Sequence[str]) -> list[bool]:
        """On all cores."""
        with ThreadPoolExecutor(pyarrow.cpu_count()) as pool:
            return [found for lot in pool.map(self._found, _lots(texts)) for found in lot]

    def _found(self, texts: Sequence[str]) -> list[bool]:
        hashes, owners = _runs(texts)
        kept = self._sieve[hashes >> (64 - _SIEVE_BITS)]
        hashes, owners = hashes[kept], owners[kept]
        is_known = self._hashes.take(self._hashes.searchsorted(hashes), mode="clip") == hashes
        return (np.bincount(owners[is_known], minlength=len(texts)) > 0).tolist()


def _lots(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    first = size = 0
    for end, text in enumerate(texts, start=1):
        if (size := size + len(text)) >= _LOT_CHARACTERS:
            yield texts[first:end]
            first, size = end, 0
    yield texts[first:]


@cache
def _in_words() -> NDArray[np.bool_]:
    """By code point."""
    return np.char.isalnum(np.arange(sys.maxunicode + 1, dtype=np.uint32).view("U1"))


def _runs(texts: Sequence[str]) -> tuple[Hashes, NDArray[np.intp]]:
    """A hash of every run of words, and the index of its text."""
    folded = [text.casefold() for text in texts]
    joined = " ".join(["", *folded, ""]).encode("utf-32-le", "surrogatepass")
    codes = np.frombuffer(joined, "<u4")
    in_word = _in_words().take(codes)
    starts, ends = np.flatnonzero(in_word[1:] != in_word[:-1]).reshape(-1, 2).T
    lengths = ends - starts
    firsts = lengths.cumsum() - lengths
    places = np.arange(lengths.sum()) - firsts.repeat(lengths)
    letters = _scattered((places << 32 | codes[in_word]).astype(np.uint64))
    words, count = np.add.reduceat(letters, firsts), max(0, len(starts) - OVERLAP_WORDS + 1)
    hashes = np.zeros(count, np.uint64)
    for place in range(OVERLAP_WORDS):
        hashes = _scattered(hashes + words[place : place + count])
    owners = np.cumsum([len(text) + 1 for text in folded]).searchsorted(starts, side="right")
    is_whole = owners[:count] == owners[OVERLAP_WORDS - 1 :]
    return hashes[is_whole], owners[:count][is_whole]


def _scattered(values: Hashes) -> Hashes:
    """In place, and one to one. The factor is 2 ** 64 over the golden ratio."""
    for _ in range(2):
        values *= np.uint64(0x9E3779B97F4A7C15)
        values ^= values >> np.uint64(32)
    return values
