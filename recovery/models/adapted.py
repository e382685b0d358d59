"""The folder of an adapted model, which holds a LoRA adapter and names the model beneath it.

It has a plain model's configs and tokenizer, but no weights that transformers would find. So
another program fails on it, and cannot take the model beneath for the trained one.
"""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from data_gen.base.errors import InputError
from data_gen.base.files import PathText, user_path, write_json
from data_gen.base.hashing import hash_file, hash_value
from recovery.models import files, hub
from recovery.models.lineage import snapshot_of

# It says where the model beneath lies. A stage's hash skips hidden files, so that model may move.
_LOCATION = ".beneath.json"


def is_adapted(folder: Path) -> bool:
    return (folder / files.BENEATH).is_file()


def fetch_model(name: PathText) -> Path:
    """Do as `hub.fetch` for a command that only asks the model, and so takes an adapted one too."""
    return hub.fetch(name, weights=not is_adapted(user_path(name)))


def set_beneath(folder: Path, model: Path, stages: Path) -> None:
    """Record that the folder's adapter was trained on `model`."""
    write_json(folder / files.BENEATH, {"weights": _identity(model)})
    note_location(folder, model, stages)


def note_location(folder: Path, model: Path, stages: Path) -> None:
    """Record where `model` lies. One within the folder `stages` moves with the run folder."""
    if snapshot := snapshot_of(model):
        location = {"model": snapshot.name, "revision": snapshot.revision}
    elif model.absolute().is_relative_to(stages.absolute()):
        location = {"path": os.path.relpath(model, folder)}
    else:
        location = {"path": str(model.resolve())}
    if files.read_config(folder / _LOCATION) != location:
        write_json(folder / _LOCATION, location)


def beneath(folder: Path) -> Path:
    """Return the model that the folder's adapter was trained on, if that is still unchanged."""
    location = files.read_config(folder / _LOCATION)
    if "revision" in location:
        model = hub.fetch(location["model"], weights=True, revision=location["revision"])
    elif "path" in location:
        model = (folder / location["path"]).resolve()
    else:
        raise InputError(f"{folder} has lost {_LOCATION}, which says where its base model lies.")
    if _identity(model) != files.read_config(folder / files.BENEATH).get("weights"):
        raise InputError(
            f"{folder} holds an adapter that was trained on {model}, whose weights are missing or "
            f"have changed. Put them back, or give their new place in {folder / _LOCATION}."
        )
    return model


def folders_beneath(folder: Path) -> Iterator[Path]:
    """Yield the local models that an adapter rests on, from the nearest down, unchecked."""
    while is_adapted(folder) and (folder / _LOCATION).is_file():
        if (path := files.read_config(folder / _LOCATION).get("path")) is None:
            return
        folder = (folder / path).resolve()
        yield folder


def plain_and_adapters(folder: Path) -> tuple[Path, list[Path]]:
    """Return the plain model at the bottom, and the adapters upon it from the lowest up."""
    if not is_adapted(folder):
        return folder, []
    if not (folder / files.ADAPTER / files.ADAPTER_WEIGHTS).is_file():
        raise InputError(f"The adapter of {folder} was removed. Run its stage again.")
    plain, adapters = plain_and_adapters(beneath(folder))
    return plain, [*adapters, folder / files.ADAPTER]


def _identity(model: Path) -> str:
    own = [model / files.BENEATH, model / files.ADAPTER / files.ADAPTER_WEIGHTS]
    paths = own if is_adapted(model) else files.weight_shards(model)
    stats = {path: path.stat() for path in paths if path.is_file()}
    return hash_value([_hash(path, one.st_ino, one.st_ctime_ns) for path, one in stats.items()])


@cache
def _hash(path: Path, inode: int, changed: int) -> str:
    """Hash a file once in each process, and again only if it has been touched."""
    return hash_file(path)
