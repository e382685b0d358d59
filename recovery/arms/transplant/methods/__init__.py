"""The transplant methods. Each file or folder here sets `METHOD`, and is found by its name."""

import pkgutil
from functools import cache
from importlib import import_module
from importlib.util import find_spec

from data_gen.base.errors import missing_extra
from recovery.arms.transplant.method import Setting, TransplantMethod

DEFAULT = "fvt"


@cache
def by_name() -> dict[str, type[TransplantMethod]]:
    """Return the methods. A file that sets no `METHOD` is not one, and stops no command."""
    names = (module.name for module in pkgutil.iter_modules(__path__))
    modules = {name: import_module(f"{__name__}.{name}") for name in names}
    return {name: module.METHOD for name, module in modules.items() if hasattr(module, "METHOD")}


def own_settings() -> dict[str, Setting]:
    """Return the settings of all methods. Two methods may share one that they declare alike."""
    found: dict[str, Setting] = {}
    for name, method in by_name().items():
        for key, declared in method.own_settings().items():
            if found.setdefault(key, declared) != declared:
                raise TypeError(f"{name} and another method both have a setting {key}. Rename one.")
    return found


def check_packages(name: str) -> None:
    for package in by_name()[name].packages:
        if find_spec(package) is None:
            raise missing_extra(f"The method {name} needs {package}", name)


def keys_read_by(name: str) -> list[str]:
    """Return the keys that a method reads, beyond those that every transplant has."""
    method = by_name()[name]
    keys = list(method.own_settings())
    if method.reads_text:
        keys.append("text")
    if method.needs_donor:
        keys.append("donor")
    return keys


def readers_of(key: str) -> str:
    """Name the methods that read a key, for its help and its errors."""
    return " or ".join(name for name in by_name() if key in keys_read_by(name))
