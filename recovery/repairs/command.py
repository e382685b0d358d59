"""A swapped model and its original in; a repaired model and its report out."""

import os
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from data_gen.base.destinations import check_free
from data_gen.base.errors import InputError
from data_gen.base.files import PathText, read_json, user_path, write_json
from data_gen.base.format_version import FORMAT_VERSION
from data_gen.base.validation import validate
from data_gen.corpus.text import text_paths
from evals.report import repair as report_of
from evals.report.as_markdown import as_markdown
from evals.report.document import Paragraph, Section
from evals.run_folder.reader import RunFolder, read_run_folder
from evals.run_folder.schema import INDEX
from recovery.cures.settings import Posttraining
from recovery.diagnosis.text_samples import Labelled
from recovery.exports.folder import unchanged_model, write_export
from recovery.exports.origins import named_languages
from recovery.models import hub
from recovery.models.files import CARD
from recovery.models.lineage import Lineage, read_lineage
from recovery.recipe.loader import Overrides, apply_overrides
from recovery.recipe.repair import RepairRecipe
from recovery.recipe.sections import checked_recipe
from recovery.repairs.defaults import default_recipe, keeps_most_tokens, labelled_paths, slow_tables
from recovery.running.index import EARLIER
from recovery.running.runner import run_recipe
from recovery.stages.aside import set_aside

MODEL = "model"
# This file beside the model's folder names the stage whose weights it was made from.
_SOURCE = "model.json"


def repair(
    model: PathText,
    out: PathText,
    *,
    original: PathText,
    text: Labelled,
    budget_tokens: int | str = 200_000,
    held_out: Labelled | None = None,
    overrides: Overrides = (),
) -> dict[str, Any]:
    """Train a model whose tokenizer was swapped, write it to `out`/model, and return the report.

    `model` is the swapped model and `original` the one that it was made from, each a folder or a
    hub id. `text` has a path for each language, as a list or as a mapping from labels. `held_out`
    gives text to measure on in the same way. Without it, some of `text` is kept out of training.

    `budget_tokens` covers all phases together, and may be written as "200k". `overrides` changes
    keys of the recipe that the repair writes for itself. The same call resumes.
    """
    root, swapped, original = user_path(out), os.fspath(model), os.fspath(original)
    if not (texts := _paths(text, "--text")):
        raise InputError("There is no text to train on. Give --text.")
    if not (root / INDEX).is_file():
        check_free(root, (MODEL, _SOURCE))
    for name in (swapped, original):
        if user_path(name).resolve().is_relative_to((root / MODEL).resolve()):
            raise InputError(
                f"{root / MODEL} would be replaced by its own repair. Give another --out."
            )
    budget = validate(Posttraining, {"budget_tokens": budget_tokens}).budget_tokens
    recipe = _recipe(swapped, original, texts, _paths(held_out, "--held-out"), budget, overrides)
    report = run_recipe(recipe, root, [])
    assert report is not None
    _export(recipe, root, report)
    return report


def _recipe(
    swapped: str,
    original: str,
    texts: dict[str, str],
    held_out: dict[str, str],
    budget_tokens: int,
    overrides: Overrides,
) -> RepairRecipe:
    """Lay the user's overrides on the defaults that suit these models and this budget."""
    folder = hub.fetch(swapped, weights=False)
    is_extended = keeps_most_tokens(folder, hub.fetch(original, weights=False))
    values, steps = default_recipe(folder, texts, budget_tokens, is_extended=is_extended)
    values |= {"name": "repair", "base": original}
    values["repair"] |= {"model": swapped, "held_out": held_out}
    # The user may choose other phases, and only those that run get their defaults.
    asked = dict(values)
    apply_overrides(asked, overrides)
    values |= {name: steps[name] for name in RepairRecipe.steps_named_in(asked) if name in steps}
    apply_overrides(values, overrides)
    recipe = checked_recipe(RepairRecipe, values, "repair")
    if is_extended:
        apply_overrides(values, slow_tables(recipe))
        recipe = checked_recipe(RepairRecipe, values, "repair")
    return recipe


def _paths(text: Labelled | None, flag: str) -> dict[str, str]:
    given = text if isinstance(text, Mapping) else {path: path for path in text_paths(text)}
    return labelled_paths(given, flag)


def _export(recipe: RepairRecipe, root: Path, report: Any) -> None:
    """Write the model that was kept, with its card. Another model in its place is set aside."""
    run, out = read_run_folder(root), root / MODEL
    stage = run.training(run.model("after"))
    exported = read_json(root / _SOURCE)["stage"] if (root / _SOURCE).is_file() else None
    if out.exists() and exported != stage.folder.name:
        set_aside(out, f"{root / EARLIER / MODEL}-")

    def card(usage: list[Paragraph]) -> str:
        sections = [report_of.training(report), Section("use", "Use", [*usage])]
        return as_markdown(report_of.document(report, sections))

    with tempfile.TemporaryDirectory(prefix=".", suffix=".partial", dir=root) as scratch:
        draft = Path(scratch, MODEL)
        lineage, swapped = _lineage(recipe, run), hub.fetch(recipe.repair.model, weights=False)
        write_export(unchanged_model(stage), draft, lineage, card, gguf=False, transplant=swapped)
        if out.exists():
            # The model is the same, but its card follows the report, which may have a new endpoint.
            (draft / CARD).replace(out / CARD)
        else:
            draft.rename(out)
    write_json(root / _SOURCE, {"format_version": FORMAT_VERSION, "stage": stage.folder.name})


def _lineage(recipe: RepairRecipe, run: RunFolder) -> Lineage:
    """Take the licence from the original if it has one, and the rest from the swapped model."""
    swapped = read_lineage(hub.fetch(recipe.repair.model, weights=False))
    original = read_lineage(hub.fetch(recipe.base, weights=False))
    licensed = original if original.licence or original.licence_files else swapped
    lineage = replace(licensed, base_models=swapped.base_models or original.base_models)
    return lineage.in_languages((*swapped.languages, *named_languages(run.study.recipe)))
