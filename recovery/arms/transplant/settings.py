"""How a transplant fills the new embedding tables."""

from typing import Literal, Self

from pydantic import Field, model_validator

from data_gen.base.settings import Settings
from data_gen.corpus.settings import Source

ANCHORS = 64


class TransplantSettings(Settings):
    method: Literal["fvt", "focus", "omp", "mean", "random"] = "fvt"
    """What a token gets that the source lacks."""

    byte_twins: Literal["mean", "copy"] = "mean"
    """A copied twin takes half of the ordinary token's probability."""

    seed: int = Field(default=0, ge=0, lt=2**63)

    text: str | None = Field(default=None, min_length=1)
    """For focus: a file, folder or glob. A study's default is the text of its pretraining."""

    donor: str | None = Field(default=None, min_length=1)
    """For omp: a model that was trained with the new tokenizer."""

    anchors: int = Field(default=ANCHORS, ge=1, le=1024)
    """For omp: the most shared tokens that make up a new row."""

    @model_validator(mode="after")
    def _check_parts_fit(self) -> Self:
        if self.method == "omp" and not self.donor:
            raise ValueError("omp needs a donor: a model that was trained with the new tokenizer")
        for key, method in (("text", "focus"), ("donor", "omp"), ("anchors", "omp")):
            if self.method != method and getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"only the method {method} reads {key}; choose it or drop {key}")
        return self

    @property
    def choices(self) -> dict[str, str | int]:
        """What decides the output, but for the contents of its inputs."""
        keys = {"method", "byte_twins", "seed", *(["anchors"] if self.method == "omp" else [])}
        return self.model_dump(include=keys)

    @property
    def reads_text(self) -> bool:
        return self.method == "focus"

    @property
    def text_source(self) -> Source | None:
        return Source(path=self.text, share=1) if self.text else None
