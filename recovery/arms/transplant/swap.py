"""The transplant: a model and a tokenizer in, a plain model folder out."""

import json
import shutil
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

import torch
from pydantic import ValidationError

from data_gen.errors import InputError
from recovery.arms import hub
from recovery.arms import model_folder as files
from recovery.arms.transplant.checkpoint import Checkpoint, check_family
from recovery.arms.transplant.methods import BLOCK_ROWS, METHODS, Method, Table
from recovery.arms.transplant.routes import Route, RouteName, shared_routes
from recovery.arms.transplant.settings import TransplantSettings
from recovery.arms.vocabulary import Vocabulary

SUMMARY = "transplant.json"
ROUTES = "transplant_routes.jsonl"
_FORMAT_VERSION = 1
_ARITHMETIC = "Q: 10 + 2 - 3,456.789 = ?; A:\n1"


def transplant(
    model: str | Path,
    tokenizer: str | Path,
    out: str | Path,
    *,
    method: str = "fvt",
    byte_twins: str = "mean",
    seed: int = 0,
) -> dict[str, Any]:
    """Write `model` with `tokenizer` to `out`, and return what transplant.json holds.

    Both are folders or hub ids. `out` must be missing or empty, and stays so on a failure.
    """
    settings = _settings(method=method, byte_twins=byte_twins, seed=seed)
    out = Path(out).expanduser()
    _check_empty(out)
    target = Vocabulary.load(hub.fetch(tokenizer, weights=False))
    if not hub.is_local(model):
        check_family(hub.fetch(model, weights=False), model)  # Before the long download.
    checkpoint = Checkpoint(hub.fetch(model, weights=True))
    source = Vocabulary.load(checkpoint.folder)
    if source.size > checkpoint.rows:
        raise InputError(
            f"{model} has {checkpoint.rows} embedding rows, but its tokenizer has {source.size} "
            "ids. Put the tokenizer that the model was trained with into its folder."
        )
    filler = METHODS[settings.method](source, target, settings)
    shared = shared_routes(source, target, settings)
    new_ids = [i for i in range(target.size) if i not in shared]
    new = dict(zip(new_ids, filler.routes(new_ids), strict=True))
    routes = dict(sorted((shared | new).items()))
    counts = Counter(route.name for route in routes.values())
    summary = {
        "format_version": _FORMAT_VERSION,
        **settings.model_dump(),
        "source_tokens": source.size,
        "source_rows": checkpoint.rows,
        "target_tokens": target.size,
        "tied": checkpoint.tied,
        "routes": {name: counts[name] for name in get_args(RouteName)},
        "warnings": _warnings(source, target),
    }
    with _all_or_nothing(out) as draft:
        checkpoint.write(draft, lambda old: _rebuild(old, filler, shared, new), target.size)
        target.save(draft)
        _write_routes(draft / ROUTES, target, routes)
        files.write_json(draft / SUMMARY, summary)
    return summary


def _settings(**values: Any) -> TransplantSettings:
    try:
        return TransplantSettings(**values)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{fault['loc'][0]} is {fault['input']!r}. {fault['msg']}.") from None


def _rebuild(
    old: torch.Tensor, method: Method, shared: dict[int, Route], new: dict[int, Route]
) -> torch.Tensor:
    """The target's table, in the dtype of the source's. A bias is a table one column wide."""
    source = method.source
    has_token = [
        b is not None or i in source.special_tokens for i, b in enumerate(source.token_bytes)
    ]
    table = Table(old.reshape(len(old), -1), torch.tensor(has_token).nonzero().flatten())
    if not table.mean.isfinite().all():
        raise InputError(f"{source.origin} has NaN or infinite embeddings. Use another checkpoint.")
    rows = table.mean.to(old.dtype).repeat(method.target.size, 1)
    for block in _blocks({i: route for i, route in shared.items() if route.source_ids}):
        rows[list(block)] = table.rows[[route.source_ids[0] for route in block.values()]]
    for block in _blocks(new):
        rows[list(block)] = method.rows(table, block).to(old.dtype)
    return rows.reshape(-1, *old.shape[1:])


def _blocks(routes: dict[int, Route]) -> Iterator[dict[int, Route]]:
    entries = list(routes.items())
    for start in range(0, len(entries), BLOCK_ROWS):
        yield dict(entries[start : start + BLOCK_ROWS])


def _warnings(source: Vocabulary, target: Vocabulary) -> list[str]:
    found = []
    if source.bos_id is not None and target.bos_id is None:
        found.append(
            "The model was trained with BOS before each text; the new tokenizer adds none."
        )
    written = target.decode(target.encode(_ARITHMETIC))
    if written.removeprefix(" ") != _ARITHMETIC:
        found.append(f"The new tokenizer turns {_ARITHMETIC!r} into {written!r}.")
    return found


def _write_routes(path: Path, target: Vocabulary, routes: dict[int, Route]) -> None:
    with path.open("w", encoding="utf-8") as lines:
        for i, route in routes.items():
            token = target.backend.id_to_token(i)
            row = {"id": i, "token": token, "route": route.name, "source_ids": route.source_ids}
            lines.write(json.dumps(row) + "\n")


def _check_empty(out: Path) -> None:
    if out.is_dir() and (entry := next(out.iterdir(), None)):
        raise InputError(f"{out} already holds {entry.name}. Give a missing or empty folder.")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give a missing or empty folder.")


@contextmanager
def _all_or_nothing(out: Path) -> Iterator[Path]:
    """A draft folder whose files reach `out` only once all are written."""
    # An existing folder is kept, since it may be a mount point or somebody's working directory.
    exists = out.is_dir()
    draft = (out if exists else out.parent) / f".{out.name}.{uuid.uuid4().hex[:8]}.partial"
    try:
        draft.mkdir(parents=True)
        yield draft
        if not exists:
            draft.rename(out)
            return
        # Until the config arrives, nothing takes the folder for a model.
        for file in sorted(draft.iterdir(), key=lambda file: file.name == files.CONFIG):
            file.rename(out / file.name)
    except OSError as error:
        if error.errno is None:
            raise
        raise InputError(
            f"{out} could not be written ({error.strerror}). Give a writable folder with room."
        ) from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
