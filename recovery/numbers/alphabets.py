"""The tokens for all that an encoding leaves as text."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol

from data_gen.numbers.traces import TOKENS
from recovery.tokens.answers import stop_ids
from recovery.tokens.vocabulary import Vocabulary


class Alphabet(Protocol):
    size: int
    # A sequence begins with these ids.
    start: list[int]
    # Any one of `stops` ends a completion, and a model is taught to end it with the ids `end`.
    stops: frozenset[int]
    end: list[int]

    def encode(self, text: str) -> Sequence[int]: ...

    def decode(self, ids: Sequence[int]) -> str: ...


class Bytes:
    """Each byte is a token, and one more token marks both the start and the end."""

    def __init__(self) -> None:
        self.size, self.start, self.end = 257, [256], [256]
        self.stops = frozenset(self.end)

    def encode(self, text: str) -> Sequence[int]:
        return text.encode()

    def decode(self, ids: Sequence[int]) -> str:
        return bytes(i for i in ids if i < 256).decode(errors="replace")


class TraceTokens:
    """The calculator's digits, signs and tags."""

    def __init__(self) -> None:
        self._ids = {token: i for i, token in enumerate(TOKENS)}
        self.size, self.start, self.end = len(TOKENS), [self._ids["<bos>"]], [self._ids["<eos>"]]
        self.stops = frozenset(self.end)

    def encode(self, text: str) -> Sequence[int]:
        return [self._ids[token] for token in re.findall(r"<[a-z]+>|.", text)]

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(TOKENS[i] for i in ids if i not in self.stops)


class ArmTokens:
    """An arm's own tokenizer. `rows` is its embedding table's size, which may be padded."""

    def __init__(self, vocabulary: Vocabulary, rows: int) -> None:
        self.vocabulary, self.size = vocabulary, rows
        self.start = [] if vocabulary.bos_id is None else [vocabulary.bos_id]
        self.stops = frozenset(stop_ids(vocabulary, rows))
        # The same few stretches of text stand between all numbers.
        self._pieces = lru_cache(2**16)(lambda text: vocabulary.pieces([text.encode()])[0])
        self.end = self._pieces("\n")

    def encode(self, text: str) -> Sequence[int]:
        return self._pieces(text) if text else []

    def decode(self, ids: Sequence[int]) -> str:
        return self.vocabulary.decode(ids)
