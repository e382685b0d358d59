"""Both models on one probe, and the deficit broken down."""

import os
import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa

from data_gen.base.destinations import check_free, writing
from data_gen.base.files import PathText, user_path, write_json
from data_gen.base.format_version import FORMAT_VERSION
from data_gen.items import probe_prompts
from evals.report.side_by_side import measures
from evals.results import Pair, read_results
from evals.stats import breakdowns
from evals.stats.analysis import deficit
from evals.stats.mistake_rates import mistake_rates
from recovery.compute.devices import release_memory
from recovery.diagnosis.lone_probe import ProbeSections, run_probe, with_endpoints
from recovery.diagnosis.text_samples import Labelled, read_samples
from recovery.diagnosis.token_splits import compare_splitting
from recovery.inference.loaded_model import LoadedModel
from recovery.models import hub
from recovery.models.context import check_context
from recovery.recipe.loader import Overrides
from recovery.scoring.endpoint import score_endpoint
from recovery.tokens.answers import encode_together
from recovery.tokens.vocabulary import Vocabulary

CAVEAT = (
    "Any training since the swap is mixed into this comparison: it measures the two models, not "
    "the tokenizer alone. To tell the two apart, `recovery run` trains a matched comparator."
)
_FILES = {"original": "original.jsonl", "swapped": "swapped.jsonl"}
# Of each text, for bits per byte.
_MOST_CHARACTERS = 20_000
_SUMMARY = "diagnosis.json"
_STRATA = (*breakdowns.STRATA, "number_splitting", "operator_splitting")


def diagnose(
    original: PathText,
    swapped: PathText,
    *,
    items: int | None = None,
    recipe: PathText | None = None,
    overrides: Overrides = (),
    out: PathText | None = None,
    text: Labelled | None = None,
) -> dict[str, Any]:
    """The swapped model's accuracy minus the original's, by kind of prompt and of mistake.

    The folder `out` gets both models' results, one row a prompt, and what this returns. Each
    file in `text` gives both models' bits per byte.
    """
    settings, endpoints = with_endpoints(items, recipe, overrides)
    questions = {name: endpoint.prepare() for name, endpoint in endpoints.items()}
    rows: dict[str, dict[str, Any]] = {name: {} for name in endpoints}
    samples, scores = read_samples(text, _MOST_CHARACTERS), {}
    if kept := None if out is None else user_path(out):
        more = (f"{role}.{name}.jsonl" for role in _FILES for name in endpoints)
        check_free(kept, (*_FILES.values(), _SUMMARY, *more))
    models = {"original": os.fspath(original), "swapped": os.fspath(swapped)}
    folders = {role: hub.fetch(name, weights=True) for role, name in models.items()}
    splitting = _splitting(folders, settings)
    with _scratch(kept) as scratch:
        files = {role: Path(scratch) / name for role, name in _FILES.items()}
        for role, folder in folders.items():
            scores[role] = run_probe(
                folder, files[role], settings, "probe", f"probe {role}", samples
            )
            for name, endpoint in endpoints.items():
                release_memory()
                loaded = LoadedModel(
                    folder, settings.compute.precision, "transformers", settings.compute
                )
                path = Path(scratch) / f"{role}.{name}.jsonl"
                rows[name][role] = score_endpoint(endpoint, name, loaded, questions[name], path)
                del loaded
            # The first model must have left the GPU before the second loads.
            release_memory()
        found = break_down(files["original"], files["swapped"], splitting)
        for file in list(Path(scratch).iterdir()) if kept else ():
            file.rename(file.parent.parent / file.name)
    bits = {n: {role: scores[role]["bits_per_byte"][n] for role in models} for n in samples}
    found["bits_per_byte"] = {n: b | {"gap": b["swapped"] - b["original"]} for n, b in bits.items()}
    found["endpoints"] = [one for name in endpoints for one in measures(name, rows[name])]
    used = {"engine": settings.compute.probe_engine, "precision": settings.compute.precision}
    result = {"format_version": FORMAT_VERSION} | models | used | found | {"caveat": CAVEAT}
    if kept:
        write_json(kept / _SUMMARY, result)
    return result


def break_down(original: Path, swapped: Path, splitting: list[dict[str, str]]) -> dict[str, Any]:
    """From two result files of `probe`. `splitting` follows the order of their rows."""
    subject = read_results(swapped)
    table = subject.table
    for name in splitting[0]:
        table = table.append_column(name, pa.array([prompt[name] for prompt in splitting]))
    pair = Pair(subject.with_table(table), read_results(original))
    return {
        "overall": _deficit(pair),
        "breakdowns": breakdowns.break_down(pair, _STRATA, lambda cut: _deficit(cut(pair))),
        "mistakes": _mistakes(pair),
    }


def _scratch(kept: Path | None) -> tempfile.TemporaryDirectory[str]:
    """Inside `--out`, which then gets both files or neither."""
    with writing(kept or Path(tempfile.gettempdir())):
        if kept:
            kept.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix=".", suffix=".partial", dir=kept)


def _splitting(folders: dict[str, Path], settings: ProbeSections) -> list[dict[str, str]]:
    """It also finds what would stop the second model's probe, before the first one's is run."""
    vocabularies = [Vocabulary.load(folder) for folder in folders.values()]
    prompts = list(probe_prompts(settings.problems, settings.probe))
    for folder, vocabulary in zip(folders.values(), vocabularies, strict=True):
        encoded = (
            encode_together(vocabulary, one.text, one.candidates[:1], one.turns) for one in prompts
        )
        longest = max(len(ids) for ids, _ in encoded) + settings.probe.completion_bytes
        check_context(folder, longest, f"in {folder}, a probe prompt with its completion")
    # The shots are left out: among their many numbers, some would nearly always differ.
    bare = probe_prompts(settings.problems, settings.probe.model_copy(update={"shots": 0}))
    original, swapped = vocabularies
    return [compare_splitting(original, swapped, f"{p.text}{p.candidates[0]}\n") for p in bare]


def _deficit(pair: Pair) -> dict[str, Any]:
    found = deficit(pair).to_json()
    return {
        "items": found["items"],
        "prompts": found["prompts"],
        "original_accuracy": found["comparator_accuracy"],
        "swapped_accuracy": found["subject_accuracy"],
        "deficit": found["deficit"],
        "ci": found["ci"],
        "choice_deficit": (found["likelihood"] or {}).get("choice_deficit"),
    }


def _mistakes(pair: Pair) -> list[dict[str, Any]]:
    return [
        {
            "kind": one.kind,
            "original_rate": one.comparator_rate,
            "swapped_rate": one.subject_rate,
            "deficit": one.deficit,
            "ci": list(one.ci),
        }
        for one in mistake_rates([pair])
    ]
