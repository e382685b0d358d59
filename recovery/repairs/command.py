"""A swapped model and its original in; a repaired model and its report out."""

import itertools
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
from evals.run_folder.reader import read_run_folder
from evals.run_folder.schema import INDEX
from recovery.cures.settings import Posttraining
from recovery.diagnosis.text_samples import Labelled
from recovery.exports.folder import unchanged_model, write_export
from recovery.exports.origins import named_languages
from recovery.models import hub
from recovery.models.files import CARD
from recovery.models.lineage import read_lineage
from recovery.recipe.loader import Overrides, apply_overrides
from recovery.recipe.repair import RepairRecipe
from recovery.recipe.sections import checked_recipe
from recovery.repairs.defaults import default_recipe, keeps_most_tokens, labelled_paths, slow_tables
from recovery.running.runner import run_recipe

MODEL = "model"
# Beside the model's folder: which stage's weights it was made from.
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
    """Train the swapped `model` back, write it to `out`/model, and return the report.

    `text` has a file for each language, maybe by its label. The same call resumes.
    """
    root, names = user_path(out), [os.fspath(one) for one in (model, original)]
    if not (texts := _paths(text, "--text")):
        raise InputError("There is no text to train on. Give --text.")
    if not (root / INDEX).is_file():
        check_free(root, (MODEL, _SOURCE))
    if any(user_path(name).resolve().is_relative_to((root / MODEL).resolve()) for name in names):
        raise InputError(f"{root / MODEL} would be replaced by its own repair. Give another --out.")
    budget = validate(Posttraining, {"budget_tokens": budget_tokens}).budget_tokens
    swapped, source = (hub.fetch(name, weights=False) for name in names)
    is_extended = keeps_most_tokens(swapped, source)
    values, steps = default_recipe(swapped, texts, budget, is_extended=is_extended)
    values |= {"name": "repair", "base": names[1]}
    values["repair"] |= {"model": names[0], "held_out": _paths(held_out, "--held-out")}
    # The user may choose other phases, and only those that run get their defaults.
    asked = dict(values)
    apply_overrides(asked, overrides)
    values |= {name: steps[name] for name in RepairRecipe.steps_named_in(asked) if name in steps}
    apply_overrides(values, overrides)
    recipe = checked_recipe(RepairRecipe, values, "repair")
    if is_extended:
        apply_overrides(values, slow_tables(recipe))
        recipe = checked_recipe(RepairRecipe, values, "repair")
    report = run_recipe(recipe, root, [])
    assert report is not None
    _export(recipe, root, report)
    return report


def _paths(text: Labelled | None, flag: str) -> dict[str, str]:
    return labelled_paths(
        text if isinstance(text, Mapping) else {p: p for p in text_paths(text)}, flag
    )


def _export(recipe: RepairRecipe, root: Path, report: dict[str, Any]) -> None:
    run, out = read_run_folder(root), root / MODEL
    stage = run.training(run.model("after"))
    source = {"format_version": FORMAT_VERSION, "stage": stage.folder.name}
    is_current = (root / _SOURCE).is_file() and read_json(root / _SOURCE)["stage"] == source[
        "stage"
    ]
    if out.exists() and not is_current:
        # It may be the only copy of something that was shipped.
        (root / "earlier").mkdir(exist_ok=True)
        places = (root / "earlier" / f"{MODEL}-{number}" for number in itertools.count(1))
        out.rename(next(place for place in places if not place.exists()))
    swapped, original = (
        read_lineage(hub.fetch(name, weights=False)) for name in (recipe.repair.model, recipe.base)
    )
    lineage = original if original.licence or original.licence_files else swapped
    lineage = replace(lineage, base_models=swapped.base_models or original.base_models)
    languages = (*swapped.languages, *named_languages(run.study.recipe))

    def card(usage: list[Paragraph]) -> str:
        sections = [report_of.training(report), Section("use", "Use", [*usage])]
        return as_markdown(report_of.document(report, sections))

    # The card follows the report, which may have gained an endpoint. All else is as it was.
    with tempfile.TemporaryDirectory(prefix=".", suffix=".partial", dir=root) as scratch:
        draft = Path(scratch, MODEL)
        given = hub.fetch(recipe.repair.model, weights=False)
        lineage = lineage.in_languages(languages)
        write_export(unchanged_model(stage), draft, lineage, card, gguf=False, transplant=given)
        if out.exists():
            (draft / CARD).replace(out / CARD)
        else:
            draft.rename(out)
    write_json(root / _SOURCE, source)
