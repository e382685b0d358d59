"""The versions of what is stored. docs/architecture.md says when to raise them."""

from typing import Any

from data_gen.base.errors import InputError

FORMAT_VERSION = 2
# The layout of a stage's outputs last changed in this version. Their bytes enter the
# fingerprints of later stages, so a number that rose with every format would run those again.
OUTPUT_VERSION = 1


def refuse_newer(content: Any, where: object) -> None:
    """Refuse what a newer release stored. Call it first, since the fields may have changed."""
    version = content.get("format_version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{where} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade tokenizer-recovery."
        )
