"""Grafts that start as the arm: it keeps its tokens, and a prompt's numbers get a vector more.

Those vectors start at zero. Answers stay the arm's own digits, and get none.
"""

import re
from collections.abc import Sequence
from itertools import accumulate

import torch

from recovery.numbers.alphabets import ArmTokens
from recovery.numbers.encodings.interface import Encoding, Token
from recovery.numbers.encodings.single_token import SingleToken
from recovery.numbers.settings import EncodingSettings

# An arm also reads languages with a decimal comma.
_NUMBER = re.compile(r"(?P<whole>[0-9]+)(?:[.,][0-9]+)?")
# At a rate that spares the arm's weights, new ones would hardly leave zero. This lets an update
# move them by that many times the rate, in units of the arm's embeddings.
_GAIN = 100

Marks = dict[int, Sequence[float]]


class PlainGraft(Encoding):
    """This graft adds nothing, which is what the scratchpad needs. The others build on it."""

    alphabet: ArmTokens

    def prompt(self, text: str) -> list[Token]:
        ids = self.alphabet.vocabulary.encode(text)
        spellings = [self.alphabet.decode([i]) for i in ids]
        marks = self.marks("".join(spellings))
        # A token of several digits is described by its last.
        found = []
        for i, spelling, end in zip(ids, spellings, accumulate(map(len, spellings)), strict=True):
            own = [marks[at] for at in range(end - len(spelling), end) if at in marks]
            found.append(Token(i, marks=tuple(own[-1]) if own else ()))
        return found

    def marks(self, text: str) -> Marks:
        """Return features by the index of a character. A prompt is not predicted, so none leak."""
        return {}

    def features(self, tokens: Sequence[Token]) -> Sequence[Sequence[float]]:
        return [token.marks or (0.0,) * self.feature_count for token in tokens]


class PlaceRoleGraft(PlainGraft):
    """A digit gets its place, counted from the decimal mark, and its number's order in the line."""

    feature_count = 2
    _PLACES, _ROLES = 32, 10

    def build(self) -> None:
        self.places, self.roles = self.table(2 * self._PLACES + 1), self.table(self._ROLES + 1)

    def marks(self, text: str) -> Marks:
        found: Marks = {}
        for line in re.finditer(".+", text):
            for role, number in enumerate(_NUMBER.finditer(text, *line.span()), start=1):
                mark = number.end("whole")
                for at in {*range(*number.span())} - {mark}:
                    place = min(abs(mark - at), self._PLACES)
                    if at > mark:
                        # Fractions have places of their own, after those of whole numbers.
                        place += self._PLACES
                    found[at] = place, min(role, self._ROLES)
        return found

    def embed(
        self, vectors: torch.Tensor, ids: torch.Tensor, features: torch.Tensor
    ) -> torch.Tensor:
        places, roles = features.long().unbind(-1)  # [rows, length] each
        return vectors + _GAIN * self.scale * (self.places(places) + self.roles(roles))


class ValueGraft(PlainGraft):
    """A number's last token also gets its value, as a single-token encoding writes it."""

    def __init__(
        self,
        kind: type[SingleToken],
        alphabet: ArmTokens,
        settings: EncodingSettings,
        width: int,
        scale: float,
    ) -> None:
        super().__init__(alphabet, settings, width, scale)
        # Only its ways of describing a number are used, so its weights are kept out of the model.
        self.__dict__["code"] = kind(alphabet, settings, 1, scale)
        self.code: SingleToken
        # The first feature says whether the token ends a number.
        self.feature_count = 1 + self.code.feature_count
        signals = self.code.signal(torch.ones(1, self.code.feature_count).double()).shape[1]
        self.projection = torch.nn.Parameter(torch.zeros(signals, width))

    def marks(self, text: str) -> Marks:
        numbers = self.code.numbers(text)
        return {one.end() - 1: (1.0, *self.code.describe(one[0])) for one in numbers}

    def embed(
        self, vectors: torch.Tensor, ids: torch.Tensor, features: torch.Tensor
    ) -> torch.Tensor:
        is_number = features[..., 0] > 0  # [rows, length]
        added = self.code.signal(features[is_number][:, 1:]) @ self.projection  # [numbers, width]
        added = _GAIN * self.scale / len(self.projection) ** 0.5 * added
        return vectors.index_put((is_number,), added.to(vectors.dtype), accumulate=True)
