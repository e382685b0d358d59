"""From a folder or a hub id to a checked folder on disk.

Only configs, tokenizer files and safetensors are downloaded: never pickles, and never code.
Messages never quote the hub client's errors, which may hold a token or a proxy's password.
"""

import os
import re
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, constants, errors, snapshot_download
from huggingface_hub.utils import tqdm, validate_repo_id

from data_gen.errors import InputError, Unreachable
from data_gen.files import PathText, user_path
from recovery.model_folders import files

# Known to be causal and built in, which spares the import of transformers.
FAMILIES = ("qwen2", "llama", "mistral", "gpt2")

_TIMEOUT_SECONDS = 10
_COMMIT = re.compile(r"[0-9a-f]{40}")
_SETTINGS = (files.CONFIG, files.GENERATION_CONFIG, files.TOKENIZER_CONFIG, files.SPECIAL_TOKENS)
_OLDER_TOKENIZER = (*files.VOCAB_AND_MERGES, files.ADDED_TOKENS)
_SAFETENSORS_REMEDY = (
    "Pickled weights can run code, so they are not read. If you trust them, load the model with "
    "transformers and call save_pretrained, which writes safetensors."
)


def is_local(name: PathText) -> bool:
    return user_path(name).exists()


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


def check_model(folder: PathText) -> None:
    """Refuse what is not a causal language model with complete safetensors weights."""
    folder = Path(folder)
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the one with the model's config.json.")
    config = _check_config(folder, str(folder))
    tensors = files.tensor_shards(folder)
    if not tensors and any(folder.glob("pytorch_model*.bin")):
        raise InputError(f"{folder} has only pickled weights. {_SAFETENSORS_REMEDY}")
    if not tensors:
        raise InputError(f"{folder} has no weights: it needs {files.WEIGHTS}, or its shards.")
    if config["model_type"] in FAMILIES and (missing := files.missing_tensors(config, tensors)):
        raise InputError(
            f"{folder} lacks weights that its config.json calls for, first {missing[0]}. "
            "Fetch or save the whole model again."
        )


def model_files(folder: PathText, *, weights: bool) -> list[Path]:
    """The files whose contents define the tokenizer and, with `weights`, the model."""
    folder = Path(folder)
    found = tokenizer_files(folder)
    if weights:
        found += files.weight_shards(folder)
    return sorted(found)


def tokenizer_files(path: Path) -> list[Path]:
    """The files that `Vocabulary.load` reads. The first one holds the tokens."""
    if path.is_file():
        # The configs beside a tokenizer.json say which token ends a document.
        names = (path.name, *_SETTINGS) if path.name == files.TOKENIZER else (path.name,)
        return [path.parent / name for name in names if (path.parent / name).is_file()]
    if not path.is_dir():
        raise InputError(f"{path} does not exist. Check the path.")
    if (path / files.TOKENIZER).is_file():
        return tokenizer_files(path / files.TOKENIZER)
    if all((path / name).is_file() for name in files.VOCAB_AND_MERGES):
        return [path / name for name in (*_OLDER_TOKENIZER, *_SETTINGS) if (path / name).is_file()]
    raise InputError(
        f"{path} has no tokenizer.json, nor vocab.json with merges.txt. For a tokenizer in another "
        "format, load it with AutoTokenizer and call save_pretrained, which writes tokenizer.json."
    )


def _check_config(folder: Path, name: str) -> dict[str, Any]:
    config = files.read_json(folder / files.CONFIG)
    if not config and (folder / "adapter_config.json").is_file():
        raise InputError(f"{name} holds only an adapter. Merge it into its base model first.")
    kind = config.get("model_type")
    if not isinstance(kind, str):
        raise InputError(f"{name} has no config.json with a model_type, so it is not a model.")
    classes = config.get("architectures") or []
    if classes and not any(str(c).endswith(("ForCausalLM", "LMHeadModel")) for c in classes):
        raise InputError(f"{name} is a {classes[0]}. Give a causal language model.")
    own_code = "AutoModelForCausalLM" in (config.get("auto_map") or {})
    if kind in FAMILIES and not own_code:
        return config
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    built_in = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(kind)
    if own_code and built_in not in classes:
        raise InputError(
            f"{name} needs its own code (auto_map in config.json), which is never run. "
            "Give a model whose architecture is part of transformers."
        )
    if built_in is None:
        raise InputError(
            f"{name} has the model_type {kind!r}, which transformers does not know as a causal "
            "language model. Give another model, or upgrade transformers."
        )
    return config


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
            raise _explain(name, revision, hub_failure or error) from None
        return Path(folder)

    index = [files.WEIGHTS_INDEX] if weights else []
    folder = download(*_SETTINGS, files.TOKENIZER, *index)
    if not (folder / files.TOKENIZER).is_file():
        download(*_OLDER_TOKENIZER)
    if not weights:
        return folder
    _check_config(folder, name)
    shards = files.weight_shards(folder) or [folder / files.WEIGHTS]
    if not all(shard.is_file() for shard in shards):
        if hub_failure:
            raise _explain(name, revision, hub_failure)
        download(*(shard.name for shard in shards), progress=tqdm)
    if not files.weight_shards(folder):
        raise InputError(f"{name} has no safetensors weights. {_SAFETENSORS_REMEDY}")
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
        raise _explain(name, revision, error) from None
    if revision != commit:
        _remember(reference, commit)
    return commit, None


def _remember(reference: Path, commit: str) -> None:
    """A download by commit does not record its branch, and offline use needs that record."""
    try:
        if not reference.is_file() or reference.read_text() != commit:
            reference.parent.mkdir(parents=True, exist_ok=True)
            files.write_text(reference, commit)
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


def _explain(name: str, revision: str, error: Exception) -> InputError:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.GatedRepoError):
        return InputError(
            f"{name} is gated. Accept its terms on its hub page, then log in with `hf auth login`."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return InputError(f"{name} has no revision {revision!r} on the hub. Check the revision.")
    if status in (401, 403, 404):
        return InputError(
            f"{name} is not a folder, and the hub does not offer it (HTTP {status}). Check the "
            "spelling; for a private or gated model, log in with `hf auth login`."
        )
    if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
        return InputError(
            f"{name} could not be stored in {constants.HF_HUB_CACHE} ({os.strerror(error.errno)}). "
            "Set HF_HOME to a writable folder with room for it."
        )
    reason = "HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else "the hub cannot be reached"
    reason += f" (HTTP {status})" if status else ""
    return Unreachable(
        f"{name} is not a folder, its files are not all in the cache, and {reason}. "
        "Check the path, or run once with access to the hub."
    )
