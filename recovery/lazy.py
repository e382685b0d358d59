"""Public names that load on first use, so that importing the package needs no torch."""

from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any


def lazy_names(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """The package's `__getattr__`, from each name's module. A sub-package is its own."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        _check_siblings()
        home = import_module(homes[name])
        return home if homes[name] == f"{package}.{name}" else getattr(home, name)

    return find


def _check_siblings() -> None:
    """A script's own folder comes first on Python's path, and these names are common ones."""
    for name in ("evals", "data_gen"):
        spec, ours = find_spec(name), Path(__file__).resolve().parents[1] / name
        if spec and spec.origin and Path(spec.origin).resolve().parent != ours:
            raise ImportError(
                f"{spec.origin} hides tokenizer-recovery's own package {name!r}. Rename it, run "
                "Python with -P, or use the `recovery` command."
            )
