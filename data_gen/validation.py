"""Checking values against their settings class, and saying what is wrong in the user's keys."""

import difflib
import typing
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from data_gen.credentials import redacted
from data_gen.errors import InputError

Model = TypeVar("Model", bound=BaseModel)


def validate(model: type[Model], values: dict[str, Any], origin: str = "") -> Model:
    """`origin` is the file that the values came from; a function's arguments have none."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # A list whose entry failed is also reported as too short, which would only confuse.
        faults = [fault for fault in error.errors() if fault["type"] != "too_short"]
        lines = [_describe(model, fault) for fault in faults or error.errors()]
        raise InputError(f"{origin}: " * bool(origin) + "\n  ".join(lines[:10])) from None


def _describe(model: type[BaseModel], fault: Any) -> str:
    place = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        known = _keys_at(model, fault["loc"][:-1])
        close = difflib.get_close_matches(str(fault["loc"][-1]), known, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"The keys here are: {', '.join(known)}."
        return f"unknown key {place}. {hint}"
    if fault["type"] == "missing":
        return f"{place} is missing"
    reason = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "string_type" and isinstance(fault["input"], int | float):
        reason = "takes text, so put quotes around it"
    if fault["type"] == "value_error" and isinstance(fault["input"], dict):
        return f"{place}: {reason}" if place else reason
    return f"{place} is {redacted(repr(fault['input'])):.80}: {reason[0].lower()}{reason[1:]}"


def _keys_at(model: type[BaseModel], place: tuple[Any, ...]) -> list[str]:
    for key in place:
        field = model.model_fields.get(key)
        model = (field and _model_within(field.annotation)) or model
    return list(model.model_fields)


def _model_within(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_within, typing.get_args(annotation))), None)
