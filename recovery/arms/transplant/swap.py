"""The transplant: a model and a tokenizer in, a plain model folder out."""

import json
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, get_args

import torch

from data_gen.base.destinations import all_or_nothing, check_free
from data_gen.base.errors import InputError
from data_gen.base.files import PathText, user_path, write_json
from data_gen.base.format_version import OUTPUT_VERSION
from data_gen.base.validation import validate
from recovery.arms.transplant.faults import fitted, inherited_warnings
from recovery.arms.transplant.focus import Focus
from recovery.arms.transplant.inputs import (
    check_donor,
    check_family,
    check_focus_installed,
    check_text,
    read_text,
)
from recovery.arms.transplant.methods import BLOCK_ROWS, METHODS, Filler, SourceRows
from recovery.arms.transplant.omp import Omp
from recovery.arms.transplant.routes import Route, RouteName, shared_routes
from recovery.arms.transplant.settings import ANCHORS, TransplantSettings
from recovery.arms.transplant.tables import Tables
from recovery.models import files, hub
from recovery.models.lineage import read_lineage
from recovery.tokens.chat import templates_in
from recovery.tokens.spelling import added_token_warnings
from recovery.tokens.vocabulary import Vocabulary

SUMMARY = files.TRANSPLANT
ROUTES = "transplant_routes.jsonl"
_CARD = "This model was given another tokenizer. `transplant.json` says how.\n"
_BASE_MODEL = (
    "%s has a chat template, but does not stop where that ends a turn, so it is taken for a base "
    "model and the template is dropped. If it is a chat model, add the id that ends its turn to "
    "eos_token_id in its generation_config.json."
)


def transplant(
    model: PathText,
    tokenizer: PathText,
    out: PathText,
    *,
    method: str = "fvt",
    byte_twins: str = "mean",
    seed: int = 0,
    text: PathText | None = None,
    donor: PathText | None = None,
    anchors: int = ANCHORS,
) -> dict[str, Any]:
    """Write `model` with `tokenizer` to `out`, and return what transplant.json holds.

    Both are folders or hub ids, as is the `donor` of omp; `text` names the files for focus.
    `out` must be missing or empty, and stays so on a failure.
    """
    paths = {key: str(path) for key, path in (("text", text), ("donor", donor)) if path is not None}
    choices = {"method": method, "byte_twins": byte_twins, "seed": seed, "anchors": anchors}
    settings = validate(TransplantSettings, choices | paths)
    documents: Iterable[str] = ()
    if settings.method == "focus":
        if settings.text_source is None:
            raise InputError("focus needs text in the new tokenizer's language. Give --text.")
        check_text(settings.text_source)
        documents = read_text(settings.text_source)
    return swap(model, tokenizer, user_path(out), settings, documents, with_card=True)


def swap(
    model: PathText,
    tokenizer: PathText,
    out: Path,
    settings: TransplantSettings,
    documents: Iterable[str],
    *,
    with_card: bool = False,
) -> dict[str, Any]:
    """The same with FOCUS's text as `documents`, so that a study can give its own."""
    check_free(out)
    target = Vocabulary.load(hub.fetch(tokenizer, weights=False))
    if settings.method == "focus":
        check_focus_installed()
    if settings.donor:
        check_donor(hub.fetch(settings.donor, weights=False), target)  # Before the long download.
    if not hub.is_local(model):
        check_family(description := hub.fetch(model, weights=False), model)
        fitted(Vocabulary.load(description), target)
    tables = Tables(hub.fetch(model, weights=True))
    source = Vocabulary.load(tables.folder)
    tables.check_rows(source.size, model)
    given, target = target, fitted(source, target)
    filler = _method(source, target, settings, documents)
    shared = shared_routes(source, target, settings)
    new_ids = [i for i in range(target.size) if i not in shared]
    new = dict(zip(new_ids, filler.routes(new_ids), strict=True))
    routes = dict(sorted((shared | new).items()))
    counts = Counter(route.name for route in routes.values())
    foreign = {"focus", "omp"} - {settings.method}
    summary: dict[str, Any] = {
        "format_version": OUTPUT_VERSION,
        **settings.choices,
        "source_vocabulary": source.size,
        "source_rows": tables.rows,
        "target_vocabulary": target.size,
        "tied": tables.tied,
        "routes": {name: counts[name] for name in get_args(RouteName) if name not in foreign},
        "warnings": [
            *added_token_warnings(target.backend, target.decode),
            *inherited_warnings(target),
            *filler.warnings,
        ],
    }
    if target.bos_id is not None and given.bos_id is None:
        summary["restored_bos"] = target.name_of(target.bos_id)
    if target.chat:
        names = target.name_of
        summary["chat"] = {
            "added_tokens": list(map(names, range(given.size, target.size))),
            "stops": list(map(names, target.chat.stops)),
        }
    elif templates_in(tables.folder):
        logging.getLogger(__name__).warning(_BASE_MODEL, model)
    with all_or_nothing(out, last=files.CONFIG) as draft:
        tables.write(draft, partial(_rebuild, tables, filler, shared, new), target.size)
        target.save(draft)
        _write_routes(draft / ROUTES, target, routes)
        write_json(draft / SUMMARY, summary)
        if with_card:
            read_lineage(tables.folder).in_languages_of(target.origin).write(draft, _CARD)
    return summary


def _method(
    source: Vocabulary, target: Vocabulary, settings: TransplantSettings, documents: Iterable[str]
) -> Filler:
    if settings.method == "focus":
        return Focus(source, target, settings, documents)
    if settings.donor:
        return Omp(source, target, settings, hub.fetch(settings.donor, weights=True))
    return METHODS[settings.method](source, target, settings)


def _rebuild(
    tables: Tables,
    method: Filler,
    shared: dict[int, Route],
    new: dict[int, Route],
    name: str,
    old: torch.Tensor,
) -> torch.Tensor:
    """The target's table, in the dtype of the source's. A bias is a table one column wide."""
    source = method.source
    has_token = [
        b is not None or i in source.special_tokens for i, b in enumerate(source.token_bytes)
    ]
    table = SourceRows(
        name,
        tables.is_head(name),
        old.reshape(len(old), -1),
        torch.tensor(has_token).nonzero().flatten(),
    )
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


def _write_routes(path: Path, target: Vocabulary, routes: dict[int, Route]) -> None:
    with path.open("w", encoding="utf-8") as lines:
        for i, route in routes.items():
            token = target.backend.id_to_token(i)
            row = {"id": i, "token": token, "route": route.name, "source_ids": route.source_ids}
            lines.write(json.dumps(row) + "\n")
