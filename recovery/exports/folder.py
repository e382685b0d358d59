"""The export: a finished run folder in, a plain model folder with its card out."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from data_gen.base.destinations import all_or_nothing, check_free
from data_gen.base.errors import InputError
from data_gen.base.files import PathText, user_path, write_atomically
from data_gen.base.hashing import hash_file
from evals.report.content import gather
from evals.run_folder.reader import FinishedStage, read_run_folder
from recovery.exports.card import model_card, selection_warning
from recovery.exports.choice import choose
from recovery.exports.portable import write_portable
from recovery.models import contents, files

_PROMPTS_CHECKED = 1000


def export(
    folder: PathText,
    out: PathText,
    *,
    method: str | None = None,
    seed: int | None = None,
) -> dict[str, Any]:
    """Write the run's best post-trained subject to `out`, and say which one that is.

    `method` and `seed` narrow the choice. `out` must be missing or empty; a failure leaves it so.
    """
    run, out = read_run_folder(user_path(folder)), user_path(out)
    check_free(out)
    # What report.json holds, made afresh: the file may be missing, or older than the study.
    report = gather(run)
    choice = choose(report, method, seed)
    entry = run.model("after", arm="subject", method=choice.model.method, seed=choice.model.seed)
    model = _unchanged_model(run.training(entry))
    prompts = run.results(entry).levels("prompt")[:_PROMPTS_CHECKED]
    with all_or_nothing(out, last=files.CONFIG) as draft:
        model_type = write_portable(model, draft, prompts)
        as_llama = model_type != files.read_config(model / files.CONFIG)["model_type"]
        write_atomically(draft / "README.md", model_card(run, report, choice, as_llama=as_llama))
    warnings = [selection_warning(choice.best_of)] if choice.best_of > 1 else []
    return {
        **asdict(choice.model),
        "best_of": choice.best_of,
        "candidates": [asdict(candidate) for candidate in choice.candidates],
        "model_type": model_type,
        "warnings": warnings + report["methods"][choice.model.method]["faults"],
    }


def _unchanged_model(stage: FinishedStage) -> Path:
    """The card's figures are true only of the very files that were probed."""
    model = stage.folder / "model"
    if not model.is_dir():
        raise InputError(
            f"{model} is missing. A bundle holds no weights: give the --out folder of "
            "`recovery run`."
        )
    if not any(model.glob("*.safetensors")):
        raise InputError(
            f"The weights of {model} were removed. To make them again, repeat `recovery run` with "
            f"--only {stage.manifest.stage}."
        )
    contents.check_model(model)
    recorded = {stage.folder / name: file.sha256 for name, file in stage.manifest.outputs.items()}
    read = contents.model_files(model, weights=True)
    for path in sorted({*read, *(path for path in recorded if path.parent == model)}):
        if not path.is_file() or hash_file(path) != recorded.get(path):
            raise InputError(
                f"{path} is not the file that was probed. Restore it from a copy, or delete "
                f"{stage.folder} and repeat `recovery run`."
            )
    return model
