"""Encodings that write a number in digits, and differ in their order, grouping and positions."""

import re
from collections.abc import Sequence

import torch

from data_gen.numbers.traces import LONGEST
from recovery.numbers.encodings.interface import Encoding, Token

# The groups are a number's whole part, and the digits after its decimal mark if it has any.
_NUMBER = re.compile(r"([0-9]+)((?:[.,][0-9]+)*)")


class Chunks(Encoding):
    """A token holds up to three digits, taken from the left, as in many subword tokenizers."""

    _TEXTS = tuple(f"{n:0{length}}" for length in (1, 2, 3) for n in range(10**length))
    extra_tokens = len(_TEXTS)

    def build(self) -> None:
        self._own = {
            text: Token(self.alphabet.size + i, text) for i, text in enumerate(self._TEXTS)
        }

    def tokenize(self, text: str) -> list[Token]:
        tokens = []
        for part in re.split("([0-9]{1,3})", text):
            tokens += [self._own[part]] if part in self._own else self.as_text(part)
        return tokens

    def complete(self, hidden: torch.Tensor, ids: list[int]) -> list[Token]:
        first = self.alphabet.size
        return [Token(i, self._TEXTS[i - first] if i >= first else "") for i in ids]


class ReversedDigits(Encoding):
    """The units come first, so a carry is known before it is needed. Fractions keep their order."""

    def build(self) -> None:
        self._texts: dict[int, str] = {}

    def tokenize(self, text: str) -> list[Token]:
        # Each digit is encoded alone, also where an arm's tokenizer would join them.
        parts = re.split("([0-9])", _reverse(text))
        return [token for part in parts for token in self.as_text(part)]

    def detokenize(self, tokens: Sequence[Token]) -> str:
        return _reverse(super().detokenize(tokens))

    def spelling(self, token: Token) -> str:
        if token.id not in self._texts:
            self._texts[token.id] = self.alphabet.decode([token.id])
        return self._texts[token.id]


def _reverse(text: str) -> str:
    return _NUMBER.sub(lambda number: number[1][::-1] + number[2], text)


def _is_digit(text: str) -> bool:
    return len(text) == 1 and "0" <= text <= "9"


class PlaceRole(ReversedDigits):
    """A digit also gets its place, and its role: which operand it is in, or that it is a result.

    These are Atom's ids, reconstructed from its description.
    """

    feature_count = 2
    _PLACES, _OPERANDS = 32, 10

    def build(self) -> None:
        super().build()
        # Fractions have places of their own, after those of whole numbers.
        self.places, self.roles = self.table(2 * self._PLACES + 1), self.table(self._OPERANDS + 2)

    def features(self, tokens: Sequence[Token]) -> Sequence[Sequence[float]]:
        rows = []
        # `run` counts the digits in a row so far, and `operands` the numbers of the line.
        run = operands = 0
        is_result = is_fraction = False
        for text in map(self.spelling, tokens):
            if _is_digit(text):
                if not run and not is_fraction:
                    operands += 1
                run += 1
                role = self._OPERANDS + 1 if is_result else min(operands, self._OPERANDS)
                place = min(run, self._PLACES)
                rows.append((place + self._PLACES if is_fraction else place, role))
                continue
            is_fraction, run = bool(run) and text in (".", ","), 0
            if "\n" in text:
                operands, is_result = 0, False
            if "=" in text.rpartition("\n")[2]:
                is_result = True
            rows.append((0, 0))
        return rows

    def embed(
        self, vectors: torch.Tensor, ids: torch.Tensor, features: torch.Tensor
    ) -> torch.Tensor:
        places, roles = features.long().unbind(-1)  # [rows, length] each
        return vectors + self.places(places) + self.roles(roles)


class Abacus(ReversedDigits):
    """A digit's index in its number is its only position (arXiv 2405.17399)."""

    feature_count = 1
    is_rotary = False
    _LONGEST = 256

    def build(self) -> None:
        super().build()
        self.indices = self.table(self._LONGEST + self.settings.offsets)

    def features(self, tokens: Sequence[Token]) -> Sequence[Sequence[float]]:
        rows, run = [], 0
        for text in map(self.spelling, tokens):
            run = min(run + 1, self._LONGEST) if _is_digit(text) else 0
            rows.append((run,))
        return rows

    def embed(
        self, vectors: torch.Tensor, ids: torch.Tensor, features: torch.Tensor
    ) -> torch.Tensor:
        indices = features[..., 0].long()  # [rows, length]
        # One shift for the whole pass trains the indices that only longer numbers will reach.
        shift = int(torch.randint(self.settings.offsets, ())) if self.training else 0
        return vectors + self.indices(torch.where(indices > 0, indices + shift, 0))


class TracePositions(Encoding):
    """The calculator's encoding, in which a token may also get its position after the `=`."""

    feature_count = 1

    def build(self) -> None:
        (self._equals,) = self.alphabet.encode("=")
        self._longest = LONGEST[self.settings.grammar]
        self.positions = self.table(self._longest) if self.settings.trace_positions else None

    def features(self, tokens: Sequence[Token]) -> Sequence[Sequence[float]]:
        rows, position = [], 0
        for token in tokens:
            if position or token.id == self._equals:
                position = min(position + 1, self._longest - 1)
            rows.append((position,))
        return rows

    def embed(
        self, vectors: torch.Tensor, ids: torch.Tensor, features: torch.Tensor
    ) -> torch.Tensor:
        if self.positions is None:
            return vectors
        return vectors + self.positions(features[..., 0].long())
