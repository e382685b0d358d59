"""Hashes that stored run folders depend on, so that neither may ever change."""

import hashlib
import json
from pathlib import Path
from typing import Any


def hash_value(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
