"""The words of a text, as runs of the tokens that an extension may join or split.

Only letters and the space before them take part, so digits, operators, newlines and special tokens
keep their splits.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise

import regex
from tokenizers import Encoding

from recovery.tokens.vocabulary import Vocabulary

# A run holds the ids of neighbouring tokens within one word.
Run = tuple[int, ...]

WORD = regex.compile(r" ?[\p{L}\p{M}]+")
# In a byte-level tokenizer, the bytes of these signs also occur within letters.
_SIGNS = "×÷−–±·⋅√≤≥≠≈°²³\u00a0\u202f"
_JOINABLE = regex.compile(rb" ?[A-Za-z\x80-\xff]*")
_WORDS_AT_ONCE = 10_000


def count_words(documents: Iterable[str]) -> Counter[str]:
    words: Counter[str] = Counter()
    for document in documents:
        words.update(WORD.findall(document))
    return words


def is_word(spelling: bytes | None) -> bool:
    return bool(spelling and WORD.fullmatch(spelling.decode(errors="replace")))


def count_runs(vocabulary: Vocabulary, words: Counter[str], fixed: set[int]) -> Counter[Run]:
    """Count the words' runs. One ends at a `fixed` token, and wherever the pre-tokenizer cuts."""
    joinable = {
        i for i, one in enumerate(vocabulary.token_bytes) if one and _JOINABLE.fullmatch(one)
    } - fixed
    signs = vocabulary.pieces([f" {sign} ".encode() for sign in _SIGNS], exact=False)
    apart = {pair for ids in signs for pair in pairwise(ids)}
    runs: Counter[Run] = Counter()
    for count, encoding in encoded_words(vocabulary, words):
        run: list[int] = []
        last_part = None
        for token, part in zip(encoding.ids, encoding.word_ids, strict=True):
            if run and (token not in joinable or part != last_part or (run[-1], token) in apart):
                runs[tuple(run)] += count
                run = []
            last_part = part
            if token in joinable:
                run.append(token)
        if run:
            runs[tuple(run)] += count
    return runs


def encoded_words(vocabulary: Vocabulary, words: Counter[str]) -> Iterator[tuple[int, Encoding]]:
    """Yield how often each word occurs, with its encoding in the middle of a text."""
    waiting = iter(words)
    while some := list(islice(waiting, _WORDS_AT_ONCE)):
        encodings = vocabulary.mid_text.encode_batch(some, add_special_tokens=False)
        yield from zip((words[word] for word in some), encodings, strict=True)
