"""The one version of all that is stored. docs/formats.md says when to raise it."""

from typing import Any

from data_gen.base.errors import InputError

FORMAT_VERSION = 1


def refuse_newer(content: Any, where: object) -> None:
    """Call it before any field is read, since a newer format may have other fields."""
    version = content.get("format_version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{where} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade tokenizer-recovery."
        )
