"""Measure what a tokenizer swap costs in arithmetic, and how much post-training wins back.

The names in __init__.pyi are the Python interface; all else is internal. Each loads on first use.
"""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import lazy_loader

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name in __all__:
        _check_siblings()
    return _load(name)


def _check_siblings() -> None:
    """A script's own folder comes first on Python's path, where it may hide our other packages."""
    for sibling in ("evals", "data_gen"):
        spec, ours = find_spec(sibling), Path(__file__).resolve().parents[1] / sibling
        if spec and spec.origin and Path(spec.origin).resolve().parent != ours:
            raise ImportError(
                f"{spec.origin} hides tokenizer-recovery's own package {sibling!r}. Rename it, run "
                "Python with -P, or use the `recovery` command."
            )
