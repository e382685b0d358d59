"""The methods and endpoints that a recipe can name: shipped ones, and those of other packages."""

import pkgutil
import re
from functools import cache
from importlib.metadata import EntryPoint, entry_points

from data_gen.base.errors import InputError
from data_gen.base.settings import Settings
from evals.arms import ARMS
from recovery import endpoints, methods
from recovery.scoring.endpoint import Endpoint

METHODS, ENDPOINTS = "recovery.methods", "recovery.endpoints"
# Stages are named after methods and endpoints, and these words begin or fill other stages' names.
_RESERVED = {
    *("prompts", "tokenizers", "tokenize", "pretrain", "schedule", "sweep", "validate", "rate"),
    *("shortlist", "groups", "signal", "leaks", "extends", "with_math", "without_math"),
    *("validation", "train", "choice", "held_out", "kinship", *ARMS),
}


@cache
def entries() -> dict[str, list[EntryPoint]]:
    """By name. Nothing is imported, so a broken package harms only a recipe that names it."""
    shipped = [
        EntryPoint(module.name, f"{group}.{module.name}:{holder}", group)
        for package, group, holder in (
            (methods, METHODS, "METHOD"),
            (endpoints, ENDPOINTS, "ENDPOINT"),
        )
        for module in pkgutil.iter_modules(package.__path__)
    ]
    found: dict[str, list[EntryPoint]] = {}
    for entry in (*shipped, *entry_points(group=METHODS), *entry_points(group=ENDPOINTS)):
        found.setdefault(entry.name, []).append(entry)
    return found


def shipped_names() -> list[str]:
    return [name for name, (first, *_) in entries().items() if first.module.startswith("recovery.")]


def section_class(name: str) -> type[Settings]:
    entry, *others = entries()[name]
    if others and name not in shipped_names():
        raise InputError(
            f"{entry.value} and {others[0].value} are both named {name}. Uninstall one."
        )
    if name in _RESERVED or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise InputError(
            f"{entry.value} cannot be named {name!r}. Give its entry point another name."
        )
    try:
        found = entry.load()
    except Exception as error:  # It is another package's code.
        raise InputError(
            f"{name}: {entry.value} cannot be loaded ({error!r}). Repair or uninstall it."
        ) from error
    is_class = isinstance(found, type) and issubclass(found, Settings)
    if not (
        is_class
        and (issubclass(found, Endpoint) if entry.group == ENDPOINTS else hasattr(found, "named"))
    ):
        wanted = "Endpoint" if entry.group == ENDPOINTS else "Method"
        raise InputError(f"{name}: {entry.value} must be a subclass of recovery.{wanted}.")
    if getattr(found, "arms", ARMS) not in (ARMS, ARMS[:1]):
        raise InputError(f"{name}: a method's `arms` are {ARMS} or {ARMS[:1]}.")
    return found
