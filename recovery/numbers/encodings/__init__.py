"""Each way to represent a number: its tokens, input embedding, output head, loss and decoding."""

from recovery.numbers.encodings.interface import Encoding
from recovery.numbers.encodings.positional import Abacus, Chunks, PlaceRole, TracePositions
from recovery.numbers.encodings.single_token import BitTokens, Fone, XVal
from recovery.numbers.settings import Name

ENCODINGS: dict[Name, type[Encoding]] = {
    "digits": Encoding,
    "chunks": Chunks,
    "place_role": PlaceRole,
    "abacus": Abacus,
    "xval": XVal,
    "fone": Fone,
    "bittokens": BitTokens,
    "calculator": TracePositions,
}
