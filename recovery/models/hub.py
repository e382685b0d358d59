"""From a folder or a hub id to a checked folder on disk. `data_gen.hub` does the asking.

Only configs, tokenizer files, the card, licences and safetensors are downloaded: never pickles,
and never code.
"""

import os
from pathlib import Path
from typing import Any

from data_gen.base.errors import InputError
from data_gen.base.files import PathText, user_path
from data_gen.hub.snapshots import Snapshot, cached_file, find_snapshot
from recovery.models import files
from recovery.models.contents import (
    OLDER_TOKENIZER,
    SAFETENSORS_REMEDY,
    SETTINGS,
    check_config,
    check_model,
    tokenizer_files,
)

_OPTIONAL = (
    files.CHAT_TEMPLATE,
    f"{files.MORE_CHAT_TEMPLATES}/*.jinja",
    files.CARD,
    *files.LICENCES,
)


def is_local(name: PathText) -> bool:
    # Unlike Path's method, this does not raise under a folder that cannot be read.
    return os.path.exists(user_path(name))  # noqa: PTH110


def resolve_revision(name: str) -> str:
    """Return the commit of a hub model's main branch, or the cached one if the hub is silent."""
    return find_snapshot(name, "main").commit


def fetch(name: PathText, *, weights: bool, revision: str | None = None) -> Path:
    """Return a local path as it is, or the folder of a hub model at `revision`.

    With `weights` the folder has passed `check_model`. Without them, it holds a tokenizer.
    """
    if is_local(name):
        path = user_path(name)
    elif isinstance(name, Path):
        raise InputError(f"{name} does not exist. Check the path.")
    else:
        snapshot = find_snapshot(str(name), revision or "main")
        path = _download_description(snapshot)
        if weights:
            _download_weights(snapshot)
    if weights:
        check_model(path)
    else:
        tokenizer_files(path)
    return path


def config_at_hand(name: str) -> dict[str, Any] | None:
    """Return a local or cached model's checked config, without asking the hub."""
    if is_local(name):
        return check_config(user_path(name), name)
    cached = cached_file(name, files.CONFIG)
    return check_config(cached.parent, name) if cached else None


def _download_description(snapshot: Snapshot) -> Path:
    """Download all that is needed but the weights."""
    folder = snapshot.download([*SETTINGS, files.TOKENIZER])
    # A cache that lacks only the optional files still serves without the hub.
    if not snapshot.hub_failure:
        snapshot.download(_OPTIONAL)
    if not (folder / files.TOKENIZER).is_file():
        snapshot.download([*OLDER_TOKENIZER, files.SENTENCEPIECE])
    return folder


def _download_weights(snapshot: Snapshot) -> None:
    name, folder = snapshot.repository.name, snapshot.download([files.CONFIG, files.WEIGHTS_INDEX])
    check_config(folder, name)
    shards = files.weight_shards(folder) or [folder / files.WEIGHTS]
    if not all(shard.is_file() for shard in shards):
        if snapshot.hub_failure:
            raise snapshot.hub_failure
        snapshot.download([shard.name for shard in shards], is_large=True)
    if not files.weight_shards(folder):
        raise InputError(f"{name} has no safetensors weights. {SAFETENSORS_REMEDY}")
