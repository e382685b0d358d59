"""How a transplant fills the new embedding tables."""

from typing import Literal

from pydantic import Field

from data_gen.settings import Settings


class TransplantSettings(Settings):
    method: Literal["fvt", "mean", "random"] = "fvt"
    """What a token gets that the source lacks: its pieces' mean, the mean row, or a random row."""

    byte_twins: Literal["mean", "copy"] = "mean"
    """A copied twin takes half of the ordinary token's probability."""

    seed: int = Field(default=0, ge=0, lt=2**63)
