"""What every encoding offers. As it stands, this class is the baseline of plain digits."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import torch

from recovery.numbers.alphabets import Alphabet
from recovery.numbers.settings import EncodingSettings


class Token(NamedTuple):
    id: int
    # The number that a token of the encoding's own stands for.
    text: str = ""
    # Features that were found when its whole prompt was read.
    marks: tuple[float, ...] = ()


class Row(NamedTuple):
    tokens: list[Token]
    # This many tokens at the start are read but not predicted.
    context: int


class Encoding(torch.nn.Module):
    # Tokens of its own, which are numbered after the alphabet's.
    extra_tokens = 0
    # Numbers that describe each token to `embed`.
    feature_count = 0
    # Whether the backbone is told each token's position in the sequence.
    is_rotary = True
    # Whether a number's value is added to its token's vector.
    adds_features = False

    def __init__(
        self, alphabet: Alphabet, settings: EncodingSettings, width: int, scale: float | None = None
    ) -> None:
        """`scale` is the size of a trained model's embeddings; None for a model from scratch."""
        super().__init__()
        self.alphabet, self.settings, self.width = alphabet, settings, width
        self.is_grafted, self.scale = scale is not None, scale or 1.0
        self.build()

    def build(self) -> None:
        """Make the encoding's own weights."""

    def tokenize(self, text: str) -> list[Token]:
        return self.as_text(text)

    def prompt(self, text: str) -> list[Token]:
        return [*map(Token, self.alphabet.start), *self.tokenize(text)]

    def row(self, prompt: str, completion: str, *, ends: bool = True) -> Row:
        start, end = self.prompt(prompt), map(Token, self.alphabet.end if ends else ())
        return Row([*start, *self.tokenize(completion), *end], len(start))

    def as_text(self, text: str) -> list[Token]:
        return [Token(i) for i in self.alphabet.encode(text)]

    def detokenize(self, tokens: Sequence[Token]) -> str:
        return "".join(
            "".join(token.text for token in run)
            if is_own
            else self.alphabet.decode([token.id for token in run])
            for is_own, run in groupby(tokens, lambda token: token.id >= self.alphabet.size)
        )

    def features(self, tokens: Sequence[Token]) -> Sequence[Sequence[float]]:
        """A row for each token, from it and earlier ones alone: a later one would leak."""
        return [()] * len(tokens)

    def embed(
        self, vectors: torch.Tensor, ids: torch.Tensor, features: torch.Tensor
    ) -> torch.Tensor:
        """The input, from the token table's vectors. `features` is float64."""
        return vectors

    def number_costs(
        self, hidden: torch.Tensor, ids: torch.Tensor, features: torch.Tensor
    ) -> tuple[torch.Tensor, float]:
        """For each next token, the negative log-likelihood of its value, and the loss's weight."""
        return hidden.new_zeros(len(hidden), dtype=torch.float32), 0.0

    def complete(self, hidden: torch.Tensor, ids: list[int]) -> list[Token]:
        """The tokens that the token head chose, with the values that they stand for."""
        return [Token(i) for i in ids]

    def table(self, rows: int) -> torch.nn.Embedding:
        """Row 0 is for tokens that get nothing. Grafted, all start at zero and change nothing."""
        table = torch.nn.Embedding(rows, self.width, padding_idx=0)
        if self.is_grafted:
            torch.nn.init.zeros_(table.weight)
        return table
