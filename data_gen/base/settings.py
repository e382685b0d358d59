"""What every section of a recipe is made of."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from data_gen.base.credentials import holds_credential
from data_gen.base.references import Contents

_COUNT = re.compile(r"(\d[\d_]{0,24}(?:\.\d{1,12})?(?:[eE]\+?\d{1,2})?)\s*([kKmMbB]?)")
# In Polish or German, 250.000 is 250 thousand.
READS_TWO_WAYS = re.compile(r"\+?[1-9][0-9]{0,2}\.[0-9]{3}")
MAX_DIGITS = 30
_SCALES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}


class Settings(BaseModel):
    """A section of a recipe. It is frozen, and refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def described(self, plain: dict[str, Any], contents: Contents) -> dict[str, Any]:
        """Return the keys for a fingerprint, with contents in the place of the files they name."""
        return plain

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_truth_as_number(cls, value: Any, info: ValidationInfo) -> Any:
        is_switch = cls.model_fields[info.field_name or ""].annotation is bool
        return value if is_switch else refuse_truth(value)

    @field_validator("*", mode="wrap")
    @classmethod
    def _refuse_long_numbers(cls, value: Any, read: ValidatorFunctionWrapHandler) -> Any:
        result = read(value)
        first = result[0] if isinstance(result, tuple) and result else result
        is_long = any(sum(map(str.isdigit, text)) > MAX_DIGITS for text in _texts(value))
        if is_long and isinstance(first, int | float):
            raise ValueError(f"has more than {MAX_DIGITS} digits")
        return result

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_credentials(cls, value: Any) -> Any:
        if any(map(holds_credential, _texts(value))):
            raise ValueError(
                "holds a password or a token, and a recipe is published with its results. "
                "Log in with `hf auth login`, or set HF_TOKEN"
            )
        return value


def refuse_truth(value: Any) -> Any:
    """Refuse `true` and `false` as values, which pydantic would read as 1 and 0."""
    entries = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(entry, bool) for entry in entries):
        raise ValueError("takes a value, not true or false")
    return value


def _texts(value: Any) -> list[str]:
    """Return the strings of a value or a list. A section's are checked by its own class."""
    entries = value if isinstance(value, list | tuple) else [value]
    return [entry for entry in entries if isinstance(entry, str)]


def distinct_list(value: object, convert: Callable[[object], tuple[object, ...]]) -> object:
    """Convert a list, or one value as a list of it, and refuse a value that is listed twice."""
    values = convert(value if isinstance(value, list | tuple) else [value])
    if len(set(values)) < len(values):
        raise ValueError("lists a value twice")
    return values


def read_count(value: Any) -> Any:
    """Read a whole number that may be written as 5_000_000, 5e6 or 5M."""
    if not isinstance(value, str):
        return value
    match = _COUNT.fullmatch(value.strip())
    if match and not READS_TWO_WAYS.fullmatch(value.strip()):
        count = Decimal(match[1].replace("_", "")) * _SCALES[match[2].lower()]
        if count == count.to_integral_value():
            return int(count)
    raise ValueError("write a whole number, such as 5000000, 5_000_000, 5e6 or 5M")


Count = Annotated[int, BeforeValidator(read_count)]
# It names the default run folder.
RunName = Annotated[str, Field(pattern=r"^[^./\\\n][^/\\\n]{0,99}$")]
# The upper bound catches 1e5 for 1e-5, and [2,5e-5], which is a list of two, for 2.5e-5.
LearningRate = Annotated[float, Field(gt=0, lt=1)]
