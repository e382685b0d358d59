"""Other ways to represent numbers, and the looped calculator. The core never imports this."""

from importlib import import_module
from typing import Any

__all__ = ["evaluate", "solve", "trace", "train"]

_HOMES = {
    "evaluate": "recovery.numbers.experiment",
    "train": "recovery.numbers.experiment",
    "solve": "recovery.numbers.solving",
    "trace": "recovery.numbers.solving",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
