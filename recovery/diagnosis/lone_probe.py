"""Probing one model, outside a study."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from data_gen.base.destinations import writing
from data_gen.base.errors import InputError
from data_gen.base.files import PathText, replacing, user_path
from data_gen.base.settings import Settings
from data_gen.base.validation import validate
from data_gen.items import ProbeSettings, probe_prompts
from data_gen.problems import ProblemSettings, Split
from evals.probe import probe_model
from recovery.compute.progress import Display
from recovery.inference.engines import load_language_model
from recovery.models.adapted import fetch_model
from recovery.recipe import registry
from recovery.recipe.loader import Overrides, apply_overrides, read_recipe
from recovery.recipe.sections import kind_of, recipe_class
from recovery.scoring.endpoint import Endpoint
from recovery.tokens.conversations import reply_form
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.settings import Compute

# For bits per byte. Any model has this much context.
WINDOW = 256


class ProbeSections(Settings):
    """The parts of a recipe that a probe reads."""

    problems: ProblemSettings = ProblemSettings()
    probe: ProbeSettings = ProbeSettings()
    compute: Compute = Compute()


def probe_settings(
    items: int | None, recipe: PathText | None, overrides: Overrides
) -> ProbeSections:
    return validate(ProbeSections, _values(items, recipe, overrides, ()), "probe")


def with_endpoints(
    items: int | None, recipe: PathText | None, overrides: Overrides
) -> tuple[ProbeSections, dict[str, Endpoint]]:
    """A recipe's `gsm8k` is slow and was never asked here, so only --set adds that one."""
    known = registry.endpoint_names()
    values = _values(items, recipe, overrides, [name for name in known if name != "gsm8k"])
    sections = {name: one for name in known if (one := values.pop(name, None)) is not None}
    endpoints: dict[str, Any] = {
        name: validate(registry.section_class(name), one, name) for name, one in sections.items()
    }
    return validate(ProbeSections, values, "probe"), endpoints


def _values(
    items: int | None, recipe: PathText | None, overrides: Overrides, more: Sequence[str]
) -> dict[str, Any]:
    values = {}
    if recipe:
        # The rest need not make a whole study, so that settings can be tried before there is one.
        written = read_recipe(recipe)
        if unknown := written.keys() - recipe_class(kind_of(written), written).model_fields.keys():
            raise InputError(f"recipe {recipe}: {min(map(str, unknown))} is not a recipe key")
        values = {
            key: written[key] for key in (*ProbeSections.model_fields, *more) if key in written
        }
    apply_overrides(values, overrides)
    apply_overrides(values, {} if items is None else {"probe.items": items})
    return values


def probe(
    model: PathText,
    out: PathText,
    *,
    items: int | None = None,
    recipe: PathText | None = None,
    overrides: Overrides = (),
    validation: bool = False,
) -> dict[str, Any]:
    """Write one row a prompt to `out`, and return the means. The default is the standard probe."""
    settings = probe_settings(items, recipe, overrides)
    return run_probe(model, out, settings, "validation" if validation else "probe")


def run_probe(
    model: PathText,
    out: PathText,
    settings: ProbeSections,
    split: Split = "probe",
    label: str = "probe",
    samples: Mapping[str, list[str]] | None = None,
) -> dict[str, Any]:
    path = user_path(out)
    if path.is_dir() or path.suffix.lower() in (".csv", ".tsv", ".parquet", ".gz"):
        raise InputError(f"--out {path}: results are JSON Lines, so name a file such as a.jsonl")
    prompts = partial(probe_prompts, settings.problems, settings.probe, split)
    # An operand range that is too small shows here, before any weights load.
    for _ in prompts():
        pass
    folder = fetch_model(os.fspath(model))
    if settings.problems.chat:
        reply_form(Vocabulary.load(folder))
    # Only a study checks the paths for a GPU.
    compute = settings.compute.model_copy(update={"gpu_paths": ()})
    engine = compute.probe_engine
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    language_model = load_language_model(folder, compute.precision, engine, compute)
    with Display() as display, writing(path), replacing(path) as draft:
        display.start(label)
        progress = partial(display.update, label)
        scores = probe_model(
            language_model, prompts, settings.probe.completion_bytes, draft, progress
        )
    bits = {n: language_model.bits_per_byte(d, WINDOW) for n, d in (samples or {}).items()}
    return ({"bits_per_byte": bits} if bits else {}) | {
        "split": split,
        "items": settings.probe.items,
        **scores,
        "precision": compute.precision,
        "engine": engine,
    }
