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
    """A local file, folder or glob of JSON Lines, text or Parquet. It wins over `dataset`, and
    None reads that instead."""

    dataset: _Name | None = None
    """A hub id, or a folder that `datasets` can load or that `save_to_disk` wrote. It may be None
    where the text comes from another key."""

    config: _Name | None = None
    """Which configuration of `dataset` to read. None reads its default one."""

    revision: _Name | None = None
    """A branch, tag or commit of a hub `dataset`, which is resolved to one commit before reading.
    None is the default branch."""

    @property
    def is_generated(self) -> bool:
        return False


class Source(Origin):
    """One kind of text, and its share of the base tokenizer's tokens."""

    share: float = Field(gt=0)
    """The source's part of the text, relative to the other sources' shares. In pretraining it
    counts the base model's tokens, and holds in every step."""

    language: _Name | None = None
    """The label of the source's held-out text. Sources with one label supply equal parts of that
    text. None uses the source's name."""

    split: _Name = "train"
    """Which split of `dataset` to read."""

    generated: _Name | None = None
    """A language pack, for prose from its grammar, or `worksheets`, for worked training problems.
    It wins over `dataset`, but not over `path`. None generates nothing."""

    text_field: _Name = "text"
    """The field of a row that holds the document. Dots reach inside objects."""

    exclude: dict[_Name, _Values] | None = None
    """Drops a row when one of these dotted fields has one of the listed values. A row without such
    a field is refused, and so is a value that matches no row. None keeps every row."""

    @property
    def is_generated(self) -> bool:
        return bool(self.generated and not self.path)

    def described(self, plain: dict[str, Any], contents: Contents) -> dict[str, Any]:
        if not self.is_generated:
            return plain
        return plain | {"generated": contents.of_pack(plain["generated"])}

    @model_validator(mode="after")
    def _has_text(self) -> Self:
        if not (self.path or self.dataset or self.generated):
            raise ValueError("give the source a `path` or a `dataset`")
        return self


class Screen(Origin):
    """Texts that must not be trained on. The default is all of GSM8K."""

    dataset: _Name | None = "openai/gsm8k"
    """A hub id, or a folder that `datasets` can load. A training document is dropped if it shares
    13 words in a row with one of its texts. It may be None where `path` is set."""

    config: _Name | None = "main"
    """Which configuration of `dataset` to read. None reads its default one."""

    splits: tuple[_Name, ...] = Field(default=("train", "test"), min_length=1)
    """Which splits of `dataset` to read. With `path`, every file there is read instead."""

    text_fields: tuple[_Name, ...] = Field(default=("question", "answer"), min_length=1)
    """The fields of a row whose texts must not be trained on. Dots reach inside objects."""

    @model_validator(mode="after")
    def _has_text(self) -> Self:
        if not (self.path or self.dataset):
            raise ValueError("give the screen a `path` or a `dataset`")
        return self
