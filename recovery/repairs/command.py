"""A swapped model and its original in; a repaired model and its report out."""

import os
from collections.abc import Mapping
from typing import Any

from data_gen.base.errors import InputError
from data_gen.base.files import PathText, user_path
from data_gen.base.validation import validate
from data_gen.corpus.text import text_paths
from recovery.cures.settings import Posttraining
from recovery.diagnosis.text_samples import Labelled
from recovery.models import hub
from recovery.recipe.loader import Overrides, apply_overrides
from recovery.recipe.repair import RepairRecipe
from recovery.recipe.sections import checked_recipe
from recovery.repairs.defaults import (
    default_recipe,
    further_defaults,
    keeps_most_tokens,
    labelled_paths,
    table_rates,
)
from recovery.running.forecast import plan_recipe
from recovery.running.runner import run_recipe
from recovery.tokens.vocabulary import Vocabulary


def repair(
    model: PathText,
    out: PathText,
    *,
    original: PathText,
    text: Labelled,
    budget_tokens: int | str = 200_000,
    held_out: Labelled | None = None,
    held_out_chats: Labelled | None = None,
    control: bool = False,
    dry_run: bool = False,
    overrides: Overrides = (),
) -> dict[str, Any]:
    """Train a model whose tokenizer was swapped, write it to `out`/model, and return the report.

    `model` is the swapped model and `original` the one that it was made from, each a folder or a
    hub id. `text` has a path for each language, as a list or as a mapping from labels. `held_out`
    gives text to measure on in the same way. Without it, some of `text` is kept out of training.
    `held_out_chats` likewise gives conversations, to whose first questions the models reply. With
    `control`, the original is trained too, so that the report can tell the tokenizer from practice.

    `budget_tokens` covers all phases together, and may be written as "200k". `overrides` changes
    keys of the recipe that the repair writes for itself. The same call resumes. With `dry_run`,
    nothing is trained or written, and the result is that of `plan`.
    """
    root, swapped, original = user_path(out), os.fspath(model), os.fspath(original)
    if not (texts := _paths(text, "--text")):
        raise InputError("There is no text to train on. Give --text.")
    budget = validate(Posttraining, {"budget_tokens": budget_tokens}).budget_tokens
    settings = {
        "model": swapped,
        "held_out": _paths(held_out, "--held-out"),
        "held_out_chats": _paths(held_out_chats, "--held-out-chats"),
        "control": control,
    }
    loaded = {one: Vocabulary.load(hub.fetch(one, weights=False)) for one in (swapped, original)}
    recipe = _recipe(settings, original, loaded, texts, budget, overrides)
    if dry_run:
        return dict(plan_recipe(recipe, root, loaded))
    report = run_recipe(recipe, root, [])
    assert report is not None
    return report


def _recipe(
    settings: dict[str, Any],
    original: str,
    vocabularies: Mapping[str, Vocabulary],
    texts: dict[str, str],
    budget_tokens: int,
    overrides: Overrides,
) -> RepairRecipe:
    """Lay the user's overrides on the defaults that suit these models and this budget.

    `settings` has the keys of the section `repair` that the command's arguments give.
    """
    folder = hub.fetch(settings["model"], weights=False)
    new, old = vocabularies[settings["model"]], vocabularies[original]
    is_extended = keeps_most_tokens(new, old)
    # The user may have a chat model repaired as a base model, and that changes the phases.
    own: dict[str, Any] = {}
    apply_overrides(own, overrides)
    is_plain = isinstance(own.get("problems"), dict) and own["problems"].get("chat") is False
    is_chat = bool(new.chat) and not is_plain
    values, steps = default_recipe(
        folder, texts, budget_tokens, is_extended=is_extended, is_chat=is_chat
    )
    values |= {"name": "repair", "base": original}
    values["repair"] |= settings
    # The user may choose other phases, and only those that run get their defaults.
    asked = dict(values)
    apply_overrides(asked, overrides)
    values |= {name: steps[name] for name in RepairRecipe.steps_named_in(asked) if name in steps}
    apply_overrides(values, overrides)
    recipe = checked_recipe(RepairRecipe, values, "repair")
    apply_overrides(values, further_defaults(recipe, folder, new, old))
    apply_overrides(values, table_rates(recipe, is_extended=is_extended))
    # The user has the last word.
    apply_overrides(values, overrides)
    return checked_recipe(RepairRecipe, values, "repair")


def _paths(text: Labelled | None, flag: str) -> dict[str, str]:
    given = text if isinstance(text, Mapping) else {path: path for path in text_paths(text)}
    return labelled_paths(given, flag)
