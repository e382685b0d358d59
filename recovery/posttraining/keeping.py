"""After a phase of a repair: keeping the best of its models and the one that it started from."""

import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from data_gen.base.files import link_or_copy, read_json
from evals.run_folder.reader import read_stage
from evals.run_folder.schema import CHOICE, Choice, write_checked
from recovery.models import contents
from recovery.models.adapted import is_adapted
from recovery.posttraining.method import Variant
from recovery.stages.stage import Job, Output, Stage


@dataclass(frozen=True, kw_only=True)
class Keeping(Stage):
    trials: list[Variant]
    # Where a later phase trains on problems. A few validation answers, which that phase can mend,
    # must not decide over all of the training on text.
    by_text_alone: bool = False

    def merit(self, scores: dict[str, Any]) -> float:
        """A point of accuracy is worth one percent fewer bits, averaged over the languages."""
        accuracy = 0 if self.by_text_alone else scores["accuracy"]
        return accuracy - fmean(map(math.log, scores["bits_per_byte"].values()))

    def run(self, job: Job) -> None:
        trials = [
            {
                "settings": settings,
                "training": read_json(job.inputs[f"{number}.training"]),
                "validation": _scores(job.inputs[f"{number}.scores"]),
            }
            for number, settings in enumerate(self.trials)
        ]
        # None stands for the model that came in, which wins a tie.
        scores: dict[int | None, dict[str, Any]] = {None: _scores(job.inputs["scores"])}
        scores |= {number: trial["validation"] for number, trial in enumerate(trials)}
        kept = max(scores, key=lambda number: self.merit(scores[number]))
        key = "model" if kept is None else f"{kept}.model"
        source, out = job.inputs[key], job.out / "model"
        shutil.rmtree(out, ignore_errors=True)
        if is_adapted(source):
            from recovery.training.saving import write_merged

            # The next phase may change any weight, and the last one's model is shipped.
            write_merged(source, out)
        else:
            # The user's own files are never linked to.
            _copy(source, out, links=isinstance(self.inputs[key], Output))
        found = {"start": scores[None], "trials": trials, "kept": kept, "validation": scores[kept]}
        write_checked(job.out / CHOICE, Choice, found)


def _copy(model: Path, out: Path, *, links: bool) -> None:
    for path in (*contents.model_files(model, weights=True), *contents.template_files(model)):
        (target := out / path.relative_to(model)).parent.mkdir(parents=True, exist_ok=True)
        (link_or_copy if links else shutil.copyfile)(path, target)


def _scores(path: Path) -> dict[str, Any]:
    """From a probe's folder, or from the choice after an earlier phase."""
    if path.name == CHOICE:
        return read_json(path)["validation"]
    bits = read_json(path / "bits_per_byte.json")
    return {"accuracy": read_stage(path).accuracy, "bits_per_byte": bits}
