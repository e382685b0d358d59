"""Other ways to represent numbers, and the looped calculator. The core never imports this."""

from recovery.lazy import lazy_names

__all__ = ["evaluate", "solve", "trace", "train"]

_HOMES = {
    "evaluate": "recovery.numbers.experiment",
    "train": "recovery.numbers.experiment",
    "solve": "recovery.numbers.solving",
    "trace": "recovery.numbers.solving",
}
__getattr__ = lazy_names(__name__, _HOMES)
