"""Each way to represent a number: its tokens, input embedding, output head, loss and decoding."""

from recovery.numbers.alphabets import Alphabet, ArmTokens
from recovery.numbers.encodings.beside import PlaceRoleGraft, PlainGraft, ValueGraft
from recovery.numbers.encodings.interface import Encoding
from recovery.numbers.encodings.positional import (
    Abacus,
    Chunks,
    PlaceRole,
    ReversedDigits,
    TracePositions,
)
from recovery.numbers.encodings.single_token import BitTokens, Fone, SingleToken, XVal
from recovery.numbers.settings import Description, Name

ENCODINGS: dict[Name, type[Encoding]] = {
    "digits": Encoding,
    "chunks": Chunks,
    "reversed": ReversedDigits,
    "place_role": PlaceRole,
    "abacus": Abacus,
    "xval": XVal,
    "fone": Fone,
    "bittokens": BitTokens,
    "calculator": TracePositions,
}


def make_encoding(description: Description, alphabet: Alphabet, width: int) -> Encoding:
    kind, settings, scale = ENCODINGS[description.name], description.settings, description.scale
    if not description.beside:
        return kind(alphabet, settings, width, scale)
    assert isinstance(alphabet, ArmTokens)
    if issubclass(kind, SingleToken):
        return ValueGraft(kind, alphabet, settings, width, scale or 1.0)
    graft = PlaceRoleGraft if kind is PlaceRole else PlainGraft
    return graft(alphabet, settings, width, scale)


def extra_tokens(description: Description) -> int:
    """Count the rows that the encoding adds to the tables of its alphabet."""
    return 0 if description.beside else ENCODINGS[description.name].extra_tokens
