"""Choosing among a method's trials, by validation problems alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from data_gen.base.files import read_json, write_json
from evals.arms import ARMS
from evals.run_folder.reader import read_stage
from evals.run_folder.schema import Sweep, write_checked
from recovery.posttraining.method import Variant
from recovery.stages.stage import Job, Stage

Trial = Mapping[str, Any]


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """By the arms' mean accuracy, never their gap. A tie goes to the lower rate, then the first."""

    def shortfall(trial: Trial) -> tuple[float, float]:
        return -round(fmean(trial["accuracy"].values()), 12), trial["learning_rate"]

    return sorted(trials, key=shortfall)


def _choice(trial: Trial) -> dict[str, Any]:
    """What a later stage needs to repeat the trial."""
    return {key: trial[key] for key in ("learning_rate", "settings") if key in trial}


@dataclass(frozen=True, kw_only=True)
class Choosing(Stage):
    """The best trial goes into rate.json, and each of the best `finalists` into a file of its own.

    Without `learning_rates`, the trials are the finalists of the input `shortlist`.
    """

    learning_rates: list[float] | None = None
    variants: list[Variant] | None = None
    finalists: int = 0

    def run(self, job: Job) -> None:
        if self.learning_rates:
            tokens, more = 0, {"finalists": self.finalists} if self.finalists else {}
            tried = [
                {"learning_rate": rate} | ({"settings": variant} if variant else {})
                for variant in self.variants or [{}]
                for rate in self.learning_rates
            ]
        else:
            shortlist = read_json(job.inputs["shortlist"])
            tokens, more = shortlist["tokens"], {"early_trials": shortlist["trials"]}
            tried = [_choice(one) for one in ranked(shortlist["trials"])[: shortlist["finalists"]]]
        arms, trials = [arm for arm in ARMS if f"0.{arm}.scores" in job.inputs], []
        for index, trial in enumerate(tried):
            accuracy = {
                arm: read_stage(job.inputs[f"{index}.{arm}.scores"].parent).accuracy for arm in arms
            }
            tokens += sum(read_json(job.inputs[f"{index}.{a}.training"])["tokens"] for a in arms)
            trials.append(trial | {"accuracy": accuracy})
        best = [_choice(trial) for trial in ranked(trials)]
        for place, finalist in enumerate(best[: self.finalists], start=1):
            write_json(job.out / f"finalist{place}.json", finalist)
        found = best[0] | {"tokens": tokens, "trials": trials} | more
        write_checked(job.out / "rate.json", Sweep, found)
