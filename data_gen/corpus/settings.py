"""Where a corpus's text comes from, as a recipe states it."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from data_gen.base.references import Contents
from data_gen.base.settings import Settings

_Name = Annotated[str, Field(min_length=1)]
_Values = Annotated[tuple[str | bool | int, ...], Field(min_length=1)]


class Origin(Settings):
    """Local files or a `datasets` id. `path` wins, so one override replaces a hub data set."""

    path: _Name | None = None
    dataset: _Name | None = None
    config: _Name | None = None
    revision: _Name | None = None

    @property
    def is_generated(self) -> bool:
        return False


class Source(Origin):
    """One kind of text, and its share of the base tokenizer's tokens."""

    share: float = Field(gt=0)
    language: _Name | None = None
    split: _Name = "train"
    generated: _Name | None = None
    text_field: _Name = "text"
    # A row is dropped when one of these dotted fields has one of the listed values.
    exclude: dict[_Name, _Values] | None = None

    @property
    def is_generated(self) -> bool:
        return bool(self.generated and not self.path)

    def described(self, plain: dict[str, Any], contents: Contents) -> dict[str, Any]:
        return (
            plain | {"generated": contents.of_pack(plain["generated"])}
            if self.is_generated
            else plain
        )

    @model_validator(mode="after")
    def _has_text(self) -> Self:
        if not (self.path or self.dataset or self.generated):
            raise ValueError("give the source a `path` or a `dataset`")
        return self


class Screen(Origin):
    """Texts that must not be trained on. The default is all of GSM8K."""

    dataset: _Name | None = "openai/gsm8k"
    config: _Name | None = "main"
    splits: tuple[_Name, ...] = Field(default=("train", "test"), min_length=1)
    text_fields: tuple[_Name, ...] = Field(default=("question", "answer"), min_length=1)

    @model_validator(mode="after")
    def _has_text(self) -> Self:
        if not (self.path or self.dataset):
            raise ValueError("give the screen a `path` or a `dataset`")
        return self
