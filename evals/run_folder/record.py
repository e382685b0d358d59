"""The record of the analysis: what was decided before results were seen, and what changed later.

It guards against forgetting, not against fraud: whoever owns the folder can edit the file.
"""

import json
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from pydantic import AwareDatetime, BaseModel, ValidationError

from data_gen.base.errors import InputError
from data_gen.base.files import replacing
from data_gen.base.format_version import FORMAT_VERSION, refuse_newer
from data_gen.base.hashing import hash_value
from data_gen.base.leases import lease
from evals.run_folder import upgrade

RECORD = "analysis.jsonl"


# A change has a dotted key. If one side lacks that key, its `from` or `to` is left out.
Change = TypedDict("Change", {"key": str, "from": NotRequired[Any], "to": NotRequired[Any]})


class Entry(BaseModel):
    format_version: int
    recorded: AwareDatetime
    hash: str
    settings: dict[str, Any]


def record_analysis(folder: Path, settings: dict[str, Any]) -> None:
    """Append the settings to the folder's record, unless they are its last entry already."""
    plain = json.loads(json.dumps(settings, allow_nan=False))
    digest = hash_value(plain)
    path = folder / RECORD
    folder.mkdir(parents=True, exist_ok=True)
    with lease(folder / f".{RECORD}.lease"):
        entries = read_record(folder)
        if entries and hash_value(entries[-1].settings) == digest:
            return
        entry = Entry(
            format_version=FORMAT_VERSION, recorded=datetime.now(UTC), hash=digest, settings=plain
        )
        earlier = path.read_bytes().rstrip() + b"\n" if entries else b""
        # The file is replaced whole, so that a killed job leaves no half line.
        with replacing(path) as draft:
            draft.write_bytes(earlier + json.dumps(entry.model_dump(mode="json")).encode() + b"\n")


def read_record(folder: Path) -> list[Entry]:
    """Return the entries in the order in which they were written, if there are any."""
    path = folder / RECORD
    if not path.exists():
        return []
    entries = []
    for number, line in enumerate(path.read_bytes().splitlines(), start=1):
        if line.strip():
            entries.append(_read_entry(line, f"{path}, line {number}"))
    for entry, later in pairwise(entries):
        entry.settings = upgrade.with_unrecorded(entry.settings, later.settings)
    return entries


def changed_keys(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> list[Change]:
    """List each key that differs, at any depth."""
    changes: list[Change] = []
    for key in sorted(old.keys() | new.keys()):
        if key not in new:
            changes.append({"key": prefix + key, "from": old[key]})
        elif key not in old:
            changes.append({"key": prefix + key, "to": new[key]})
        elif isinstance(old[key], dict) and isinstance(new[key], dict):
            changes += changed_keys(old[key], new[key], f"{prefix}{key}.")
        elif hash_value(old[key]) != hash_value(new[key]):
            changes.append({"key": prefix + key, "from": old[key], "to": new[key]})
    return changes


def _read_entry(line: bytes, where: str) -> Entry:
    remedy = "Restore the file from a copy, or move it away to start a new record."
    try:
        content = json.loads(line)
        refuse_newer(content, where)
        entry = Entry.model_validate(content)
    except (json.JSONDecodeError, UnicodeDecodeError, ValidationError):
        raise InputError(f"{where} is not an entry of the analysis record. {remedy}") from None
    if entry.hash != hash_value(entry.settings):
        raise InputError(f"{where} was edited: its settings do not match its hash. {remedy}")
    # The hash stays that of the settings as they were recorded, since a paper may quote it.
    return entry.model_copy(update={"settings": upgrade.analysis(content)})
