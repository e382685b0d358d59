"""The export, which turns a model or a finished run folder into a portable folder with a card."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NotRequired, TypedDict

from data_gen.base.destinations import all_or_nothing, check_free
from data_gen.base.errors import InputError, missing_extra
from data_gen.base.files import PathText, user_path
from data_gen.base.hashing import hash_file
from evals.report.content import gather
from evals.report.document import Paragraph
from evals.run_folder.reader import FinishedStage, RunFolder, read_run_folder
from evals.run_folder.schema import INDEX
from recovery.exports.card import model_card, plain_card, selection_warning, usage_paragraphs
from recovery.exports.choice import Candidate, choose
from recovery.exports.origins import given_subject, language_codes, study_lineage
from recovery.exports.portable import write_portable
from recovery.models import contents, files
from recovery.models.adapted import plain_and_adapters
from recovery.models.lineage import Lineage, read_lineage
from recovery.training.saving import PlainFolder

_PROMPTS_CHECKED = 1000
_NO_LICENCE = "The source's licence was not found. Add it to README.md before you publish."


class ScoredModel(TypedDict):
    method: str
    seed: int
    accuracy: float
    valid: bool


class Export(TypedDict):
    """What was exported. The keys that are not required describe the choice among a study's."""

    method: NotRequired[str]
    seed: NotRequired[int]
    accuracy: NotRequired[float]
    valid: NotRequired[bool]
    best_of: NotRequired[int]
    candidates: NotRequired[list[ScoredModel]]
    model_type: str
    chat: bool
    gguf: bool
    warnings: list[str]


def export(
    folder: PathText,
    out: PathText,
    *,
    method: str | None = None,
    seed: int | None = None,
    gguf: bool = False,
    language: str | Sequence[str] = (),
) -> Export:
    """Write a portable model with its card to `out`, and return what was written.

    `folder` holds a model, or a finished study, whose most accurate post-trained subject is taken.
    `method` and `seed` narrow that choice. `gguf` adds model.gguf, for llama.cpp and Ollama.
    `language` is a code for the card, such as "pl", or a list of them. `out` must be missing or
    empty, and stays so on a failure.
    """
    folder, out, languages = user_path(folder), user_path(out), language_codes(language)
    if gguf and find_spec("gguf") is None:
        raise missing_extra("--gguf needs the package gguf", "gguf")
    if not (folder / files.CONFIG).is_file():
        if not (folder / INDEX).is_file():
            raise InputError(
                f"{folder} is not a run folder or a model folder. Give a folder on this machine "
                f"that holds {INDEX} or {files.CONFIG}."
            )
        return _export_best(folder, out, method, seed, gguf, languages)
    if (method, seed) != (None, None):
        raise InputError(
            f"{folder} holds one model, so --method and --seed have nothing to choose."
        )
    check_free(out)
    plain, _ = plain_and_adapters(folder)
    contents.check_model(plain)
    contents.check_tensors(plain)
    lineage = read_lineage(plain).in_languages(languages)
    card = partial(plain_card, out.resolve().name)
    return write_export(folder, out, lineage, card, gguf=gguf, transplant=plain)


def write_export(
    model: Path,
    out: Path,
    lineage: Lineage,
    card: Callable[[list[Paragraph]], str],
    *,
    gguf: bool,
    texts: Sequence[str] = (),
    transplant: Path | None = None,
) -> Export:
    """Write `model` to `out`, with the text that `card` makes of the paragraphs on its use.

    The ids of `texts` are checked in the new folder. `transplant` is the model that this one was
    trained from, whose warnings and faults it has too.
    """
    warnings = [] if lineage.licence or lineage.licence_files else [_NO_LICENCE]
    with all_or_nothing(out, last=files.CONFIG) as draft, PlainFolder(model, draft) as plain:
        if gguf:
            from recovery.exports.gguf.file import Gguf

            # It is made first, since it refuses a model that it cannot convert.
            converter = Gguf(plain)
        portable = write_portable(plain, draft, texts, transplant)
        warnings += portable.warnings
        if gguf:
            warnings += converter.write(draft, out.resolve().name, lineage)
        front = {"library_name": "transformers", "pipeline_tag": "text-generation"}
        lineage.write(draft, card(usage_paragraphs(portable, gguf=gguf)), front)
    if not portable.suits_version_4:
        warnings.append("transformers 4 may misread this model's config.json. Use version 5.")
    return {
        "model_type": portable.model_type,
        "chat": bool(portable.vocabulary.chat),
        "gguf": gguf,
        "warnings": warnings,
    }


def _export_best(
    folder: Path, out: Path, method: str | None, seed: int | None, gguf: bool, languages: list[str]
) -> Export:
    run = read_run_folder(folder)
    if run.study.is_repair:
        raise InputError(f"{folder} holds a repair. Its model is {folder / 'model'}: export that.")
    check_free(out)
    # The report is made afresh, since report.json may be missing, or older than the study.
    report = gather(run)
    choice = choose(report, method, seed)
    entry = run.model("after", arm="subject", method=choice.model.method, seed=choice.model.seed)
    written = write_export(
        unchanged_model(run.training(entry)),
        out,
        study_lineage(run, choice.model).in_languages(languages),
        partial(model_card, run, report, choice),
        gguf=gguf,
        texts=run.results(entry).levels("prompt")[:_PROMPTS_CHECKED],
        transplant=_transplant_of(run),
    )
    warnings = [selection_warning(choice.best_of)] if choice.best_of > 1 else []
    warnings += report["methods"][choice.model.method]["faults"]
    warnings += written["warnings"]
    if run.study.recipe.get("miniature") and _NO_LICENCE in warnings:
        # A miniature has no source whose licence could be missing.
        warnings.remove(_NO_LICENCE)
    return {
        **_scored(choice.model),
        "best_of": choice.best_of,
        "candidates": [_scored(candidate) for candidate in choice.candidates],
        **written,
        "warnings": warnings,
    }


def _scored(one: Candidate) -> ScoredModel:
    return ScoredModel(method=one.method, seed=one.seed, accuracy=one.accuracy, valid=one.valid)


def _transplant_of(run: RunFolder) -> Path | None:
    if "transplant" in run.stages:
        return run.stages["transplant"].folder / "model"
    given = given_subject(run)
    return user_path(given) if given else None


def unchanged_model(stage: FinishedStage) -> Path:
    """Return the stage's model, if it has the very files that were probed for the card."""
    model = stage.folder / "model"
    if not model.is_dir():
        raise InputError(
            f"{model} is missing. A bundle holds no weights: give the --out folder of "
            "`recovery run`."
        )
    if not any(model.rglob("*.safetensors")):
        raise InputError(
            f"The weights of {model} were removed. To make them again, repeat `recovery run` with "
            f"--only {stage.manifest.stage}."
        )
    contents.check_model(plain_and_adapters(model)[0])
    recorded = {stage.folder / name: file.sha256 for name, file in stage.manifest.outputs.items()}
    read = contents.model_files(model, weights=True)
    written = [path for path in recorded if path.is_relative_to(model)]
    for path in sorted({*read, *written}):
        if not path.is_file() or hash_file(path) != recorded.get(path):
            raise InputError(
                f"{path} is not the file that was probed. Restore it from a copy, or delete "
                f"{stage.folder} and repeat `recovery run`."
            )
    return model
