"""From a folder or a hub id to a checked folder on disk.

Only configs, tokenizer files, the card, licences and safetensors are downloaded: never pickles,
and never code.
Messages never quote the hub client's errors, which may hold a token or a proxy's password.
"""

import os
import re
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, constants, errors, snapshot_download, try_to_load_from_cache
from huggingface_hub.utils import tqdm, validate_repo_id

from data_gen.base.errors import InputError, Unreachable
from data_gen.base.files import PathText, user_path, write_atomically
from data_gen.base.hub_errors import http_status, refusal
from recovery.models import files
from recovery.models.contents import (
    OLDER_TOKENIZER,
    SAFETENSORS_REMEDY,
    SETTINGS,
    check_config,
    check_model,
    tokenizer_files,
)

LICENCES = ("LICEN[SC]E*", "NOTICE*", "USE_POLICY*")
_TIMEOUT_SECONDS = 10
_COMMIT = re.compile(r"[0-9a-f]{40}")


def is_local(name: PathText) -> bool:
    # Unlike Path's method, this does not raise under a folder that cannot be read.
    return os.path.exists(user_path(name))  # noqa: PTH110


def resolve_revision(name: str) -> str:
    """The commit of a hub model's main branch; the cached one where the hub cannot be asked."""
    return _resolve(name, "main")[0]


def fetch(name: PathText, *, weights: bool, revision: str | None = None) -> Path:
    """A local path as it is, or a hub snapshot. With `weights` it has passed `check_model`."""
    if is_local(name):
        path = user_path(name)
    elif isinstance(name, Path):
        raise InputError(f"{name} does not exist. Check the path.")
    else:
        path = _snapshot(str(name), revision or "main", weights=weights)
    if weights:
        check_model(path)
    else:
        tokenizer_files(path)
    return path


def config_at_hand(name: str) -> dict[str, Any] | None:
    """A local or cached model's checked config, without asking the hub."""
    if is_local(name):
        return check_config(user_path(name), name)
    _check_id(name)
    cached = try_to_load_from_cache(name, files.CONFIG)
    return check_config(Path(cached).parent, name) if isinstance(cached, str) else None


class _NoProgress(tqdm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs | {"disable": True})


def _snapshot(name: str, revision: str, *, weights: bool) -> Path:
    commit, hub_failure = _resolve(name, revision)

    def download(*names: str, progress: type[tqdm] = _NoProgress) -> Path:
        try:
            folder = snapshot_download(
                name,
                revision=commit,
                allow_patterns=list(names),
                local_files_only=hub_failure is not None,
                tqdm_class=progress,
            )
        except Exception as error:  # The client's transport errors share no base class.
            raise _explain(name, hub_failure or error) from None
        return Path(folder)

    index = [files.WEIGHTS_INDEX] if weights else []
    folder = download(*SETTINGS, files.TOKENIZER, *index)
    # These are optional, so a cache that lacks them still serves without the hub.
    if not hub_failure:
        download(files.CHAT_TEMPLATE, f"{files.MORE_CHAT_TEMPLATES}/*.jinja", files.CARD, *LICENCES)
    if not (folder / files.TOKENIZER).is_file():
        download(*OLDER_TOKENIZER, files.SENTENCEPIECE)
    if not weights:
        return folder
    check_config(folder, name)
    shards = files.weight_shards(folder) or [folder / files.WEIGHTS]
    if not all(shard.is_file() for shard in shards):
        if hub_failure:
            raise _explain(name, hub_failure)
        download(*(shard.name for shard in shards), progress=tqdm)
    if not files.weight_shards(folder):
        raise InputError(f"{name} has no safetensors weights. {SAFETENSORS_REMEDY}")
    return folder


def _resolve(name: str, revision: str) -> tuple[str, Exception | None]:
    """The revision's commit and, where it comes from the cache, why the hub did not give it."""
    _check_id(name)
    cache = Path(constants.HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
    reference = cache / "refs" / revision
    try:
        commit = str(HfApi().model_info(name, revision=revision, timeout=_TIMEOUT_SECONDS).sha)
    except Exception as error:  # As above.
        commit = reference.read_text().strip() if reference.is_file() else revision
        if _COMMIT.fullmatch(commit) and (cache / "snapshots" / commit).is_dir():
            return commit, error
        raise _explain(name, error) from None
    if revision != commit:
        _remember(reference, commit)
    return commit, None


def _remember(reference: Path, commit: str) -> None:
    """A download by commit does not record its branch, and offline use needs that record."""
    try:
        if not reference.is_file() or reference.read_text() != commit:
            reference.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(reference, commit)
    except OSError:
        pass  # A read-only cache still serves what it holds.


def _check_id(name: str) -> None:
    try:
        validate_repo_id(name)
        is_id = not name.endswith(".json")
    except errors.HFValidationError:
        is_id = False
    if "://" in name:
        raise InputError("A model is a folder or a hub id such as owner/name, not an address.")
    if not is_id:
        raise InputError(f"{name!r} does not exist, and is no hub id (owner/name). Check the path.")


def _explain(name: str, error: Exception) -> InputError:
    if refused := refusal(name, error, "give a local folder"):
        return refused
    if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
        return InputError(
            f"{name} could not be stored in {constants.HF_HUB_CACHE} ({os.strerror(error.errno)}). "
            "Set HF_HOME to a writable folder with room for it."
        )
    status = f" (HTTP {http_status(error)})" if http_status(error) else ""
    return Unreachable(
        f"{name} is not a folder, its files are not all in the cache, and the hub cannot be "
        f"reached{status}. Check the path, or run once with access to the hub."
    )
