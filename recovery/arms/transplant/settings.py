"""How a transplant fills the new tables: the keys of every transplant, and those of each method."""

from typing import Any, Literal, Self, TypedDict, cast

from pydantic import Field, create_model, model_validator

from data_gen.base.settings import Settings
from data_gen.corpus.settings import Source
from recovery.arms.transplant import methods


class Choices(TypedDict):
    """What decides a transplant beside its inputs. The method's own settings follow these keys."""

    method: str
    byte_twins: str
    seed: int


class SharedSettings(Settings):
    """How the model gets its new tokenizer. The rows of shared tokens are always copied."""

    method: Literal[*methods.by_name()] = methods.DEFAULT  # type: ignore[valid-type]
    """How rows are made for the tokens that the model's own tokenizer lacks."""

    byte_twins: Literal["mean", "copy"] = "mean"
    """The row of a token that is never produced because another has its bytes, as `<0x31>` repeats
    `1`. It gets the mean of all rows, or a copy of the other's row. A copy takes half of the other
    token's probability."""

    seed: int = Field(default=0, ge=0, lt=2**63)
    """The seed of a method that draws at random. The same inputs and seed give the same files."""

    text: str | None = Field(default=None, min_length=1)
    """A file, folder or glob of text in the new language, for a method that learns from text. With
    None, a study gives the method its pretraining text."""

    donor: str | None = Field(default=None, min_length=1)
    """A folder or hub id of a model that was trained with the new tokenizer, for a method that
    learns from one. Its width may differ. Every other method takes None."""

    @property
    def choices(self) -> Choices:
        """Return what decides the output, but for the contents of its inputs."""
        own = methods.by_name()[self.method].own_settings()
        return cast(Choices, self.model_dump(include={*Choices.__annotations__, *own}))

    @property
    def reads_text(self) -> bool:
        return methods.by_name()[self.method].reads_text

    @property
    def text_source(self) -> Source | None:
        return Source(path=self.text, share=1) if self.text else None

    @model_validator(mode="after")
    def _check_keys_fit_method(self) -> Self:
        if methods.by_name()[self.method].needs_donor and not self.donor:
            raise ValueError(
                f"{self.method} needs a donor: a model that was trained with the new tokenizer"
            )
        read = {*Choices.__annotations__, *methods.keys_read_by(self.method)}
        for key, field in type(self).model_fields.items():
            if key not in read and getattr(self, key) != field.default:
                raise ValueError(
                    f"only the method {methods.readers_of(key)} reads {key}; "
                    f"choose it or drop {key}"
                )
        return self


def _fields_of_methods() -> dict[str, Any]:
    fields = {}
    for key, own in methods.own_settings().items():
        description = f"{own.meaning} Only {methods.readers_of(key)} reads it."
        fields[key] = type(own.default), Field(own.default, description=description, **own.limits)
    return fields


TransplantSettings = create_model(
    "TransplantSettings",
    __base__=SharedSettings,
    __doc__=SharedSettings.__doc__,
    **_fields_of_methods(),
)
