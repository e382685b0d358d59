"""Where a study's model comes from, for its card."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from data_gen.base.errors import InputError
from evals.run_folder.reader import RunFolder
from recovery.exports.choice import Candidate
from recovery.models import hub
from recovery.models.lineage import Lineage, read_lineage

# How a manifest names a hub model. A local one is named by its hash, so no path is published.
_PINNED = re.compile(r"([\w.-]+(?:/[\w.-]+)?)@([0-9a-f]{40})", re.ASCII)
_CODE = re.compile(r"[a-z]{2,3}(-\w+)*")
# Of the shipped language packs.
PACK_CODES = {"english": "en", "polish": "pl", "czech": "cs", "german": "de"}


def language_codes(given: str | Sequence[str]) -> list[str]:
    codes = [
        PACK_CODES.get(one.lower(), one) for one in ([given] if isinstance(given, str) else given)
    ]
    if wrong := [code for code in codes if not _CODE.fullmatch(code)]:
        raise InputError(f"--language takes a code such as pl, not {wrong[0]!r}.")
    return codes


def study_lineage(run: RunFolder, model: Candidate) -> Lineage:
    recipe = run.study.recipe
    given = recipe.get("arms", {}).get("subject", {}).get("checkpoint") or recipe.get("base")
    pinned = _PINNED.fullmatch(origins(run, model).get("Starting model", ""))
    name, revision = pinned.groups() if pinned else (given, None)
    lineage = Lineage()
    # The export does not need the source, which may have moved or be out of reach.
    if name and (pinned or hub.is_local(name)):
        with suppress(InputError):
            lineage = read_lineage(hub.fetch(name, weights=False, revision=revision))
    if pinned:
        lineage = replace(lineage, base_models=(pinned[1],))
    return lineage.in_languages(named_languages(recipe))


def named_languages(recipe: dict[str, Any]) -> list[str]:
    sources = recipe.get("corpus", {}).get("sources", {})
    named = [(source.get("language") or key).lower() for key, source in sources.items()]
    # A source's name may be any word, so only two letters pass for a code.
    return [PACK_CODES.get(name, name) for name in named if name in PACK_CODES or len(name) == 2]


def origins(run: RunFolder, model: Candidate) -> dict[str, str]:
    """What the user gave, as a pinned hub id or as the hash of its files."""
    after = run.model("after", arm="subject", method=model.method, seed=model.seed)
    if run.study.recipe.get("arms", {}).get("subject", {}).get("checkpoint"):
        return {"Starting model": run.trainings(after)[0].manifest.inputs["model"]}
    if "transplant" not in run.stages:
        return {}
    manifest = run.stages["transplant"].manifest
    labels = {"model": "Starting model", "tokenizer": "Tokenizer", "donor": "Donor"}
    found = {label: manifest.inputs[key] for key, label in labels.items() if key in manifest.inputs}
    if "extension" in run.stages:
        found["Tokenizer"] = "Its own, extended"
    return found | {"Transplant": manifest.settings["choices"]["method"]}
