"""What every encoding offers. As it stands, this class is the baseline of plain digits."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import torch

from recovery.numbers.alphabets import Alphabet
from recovery.numbers.settings import EncodingSettings


class Token(NamedTuple):
    id: int
    # A token of the encoding's own stands for this number.
    text: str = ""
    # These features were found when its whole prompt was read.
    marks: tuple[float, ...] = ()


class Row(NamedTuple):
    tokens: list[Token]
    # This many tokens at the start are read but not predicted.
    context: int

    @property
    def completion_tokens(self) -> int:
        return len(self.tokens) - self.context


class Encoding(torch.nn.Module):
    # It has so many tokens of its own, which are numbered after the alphabet's.
    extra_tokens = 0
    # So many numbers describe each token to `embed`.
    feature_count = 0
    # A rotary backbone is told each token's position in the sequence.
    is_rotary = True
    # This is set where a number's value is added to its token's vector.
    adds_features = False

    def __init__(
        self, alphabet: Alphabet, settings: EncodingSettings, width: int, scale: float | None = None
    ) -> None:
        """`scale` is the size of a trained model's embeddings. A model from scratch has None."""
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
        """Return a prompt with its completion, and with the alphabet's end if it `ends`."""
        start, end = self.prompt(prompt), map(Token, self.alphabet.end if ends else ())
        return Row([*start, *self.tokenize(completion), *end], len(start))

    def as_text(self, text: str) -> list[Token]:
        return [Token(i) for i in self.alphabet.encode(text)]

    def detokenize(self, tokens: Sequence[Token]) -> str:
        texts: list[str] = []
        for is_own, run in groupby(tokens, lambda token: token.id >= self.alphabet.size):
            if is_own:
                texts += (token.text for token in run)
            else:
                texts.append(self.alphabet.decode([token.id for token in run]))
        return "".join(texts)

    def features(self, tokens: Sequence[Token]) -> Sequence[Sequence[float]]:
        """Describe each token from it and the earlier ones alone, since a later one would leak."""
        return [()] * len(tokens)

    def embed(
        self, vectors: torch.Tensor, ids: torch.Tensor, features: torch.Tensor
    ) -> torch.Tensor:
        """Return the backbone's input, from the token table's `vectors` of [rows, length, width].

        `ids` is [rows, length], and `features` is [rows, length, feature_count] in float64.
        """
        return vectors

    def number_costs(
        self, hidden: torch.Tensor, ids: torch.Tensor, features: torch.Tensor
    ) -> tuple[torch.Tensor, float]:
        """Return the negative log-likelihood of each target's value, and its weight in the loss.

        `hidden` is [targets, width], `ids` is [targets], and `features` describes those targets.
        """
        return hidden.new_zeros(len(hidden), dtype=torch.float32), 0.0

    def complete(self, hidden: torch.Tensor, ids: list[int]) -> list[Token]:
        """Return the tokens that the head chose, with the values that they stand for."""
        return [Token(i) for i in ids]

    def table(self, rows: int) -> torch.nn.Embedding:
        """Make a table whose row 0 adds nothing. In a graft, all of its rows start at zero."""
        table = torch.nn.Embedding(rows, self.width, padding_idx=0)
        if self.is_grafted:
            torch.nn.init.zeros_(table.weight)
        return table
