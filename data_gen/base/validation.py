"""Checking values against their settings class, and saying what is wrong in the user's keys."""

import difflib
import typing
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from data_gen.base.credentials import redacted
from data_gen.base.errors import InputError

Model = TypeVar("Model", bound=BaseModel)

_PLAINER = {
    "string_type": "takes text, so put quotes around it",
    "string_pattern_mismatch": "does not have the form that this key takes",
    "tuple_type": "takes a list, such as [a, b], or [] for none",
    "model_type": "takes keys, each written `key: value` with a space after the colon",
}


def validate(model: type[Model], values: dict[str, Any], origin: str = "") -> Model:
    """Return the values as `model`, or refuse them. `origin` names their file, if any."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # A list whose entry failed is also reported as too short, which would only confuse.
        faults = [fault for fault in error.errors() if fault["type"] != "too_short"]
        lines = [_describe(model, fault) for fault in faults or error.errors()]
        message = "\n  ".join(lines[:10])
        raise InputError(f"{origin}: {message}" if origin else message) from None


def _describe(model: type[BaseModel], fault: ErrorDetails) -> str:
    place = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        return f"unknown key {place}. {_suggestion(model, fault['loc'])}"
    if fault["type"] == "missing":
        return f"{place} is missing"
    if fault["input"] is None and fault["type"].endswith("_type"):
        return f"{place} is empty. Give it a value, or leave the key out."
    reason = _PLAINER.get(fault["type"]) or fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "value_error" and isinstance(fault["input"], dict):
        return f"{place}: {reason}" if place else reason
    return f"{place} is {redacted(repr(fault['input'])):.80}: {reason[0].lower()}{reason[1:]}"


def _suggestion(model: type[BaseModel], place: tuple[Any, ...]) -> str:
    """Name the keys that may have been meant, each by its full dotted path."""
    name, known = str(place[-1]), _keys_at(model, place[:-1])
    # The very name in another section comes first: `seed` for `seeds` would run another study.
    elsewhere = [key for key in dotted_keys(model) if key.rpartition(".")[2] == name]
    # `extends` is taken out before the check, so the class does not know it.
    is_recipe = len(place) == 1 and "seed" in known
    close = difflib.get_close_matches(name, [*known, "extends"] if is_recipe else known, n=1)
    section = "".join(f"{key}." for key in place[:-1])
    if suggestions := elsewhere[:4] + [section + key for key in close]:
        return f"Did you mean {' or '.join(suggestions)}?"
    return f"The keys here are: {', '.join(known)}."


def dotted_keys(model: type[BaseModel], prefix: str = "") -> dict[str, FieldInfo]:
    """Return every key and section. Entries that a user names, such as sources, stand as NAME."""
    found = {}
    for name, field in model.model_fields.items():
        found[prefix + name] = field
        if inner := _model_within(field.annotation):
            is_named = typing.get_origin(field.annotation) is dict
            section = f"{name}.NAME" if is_named else name
            found |= dotted_keys(inner, f"{prefix}{section}.")
    return found


def _keys_at(model: type[BaseModel], place: tuple[Any, ...]) -> list[str]:
    for key in place:
        field = model.model_fields.get(key)
        if field and (inner := _model_within(field.annotation)):
            model = inner
    return list(model.model_fields)


def _model_within(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_within, typing.get_args(annotation))), None)
