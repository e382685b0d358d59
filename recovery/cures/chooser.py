"""Choosing the best of a step's trials, by validation data alone.

`ranked` is the one rule. A study keeps the winner's settings, and trains with them anew for each
seed. A repair keeps the winner's model, or the one that the step started from.
"""

import math
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from data_gen.base.files import link_or_copy, read_json, write_json
from evals.arms import ARMS
from evals.report.reply_measures import mean_drift, share_passed, worse_than_given
from evals.run_folder.reader import read_replies, read_stage
from evals.run_folder.schema import (
    CHOICE,
    LAST_CHECK,
    REPLIES,
    Choice,
    LastCheck,
    Sweep,
    Validation,
    write_checked,
)
from recovery.cures.sweep import Trial
from recovery.models import contents
from recovery.models.adapted import is_adapted
from recovery.stages.stage import Job, Output, Stage


@dataclass(frozen=True)
class Candidate:
    """A model's scores on validation data."""

    # The trial is None for the model that a repair's step started from.
    trial: Trial | None
    accuracy_by_arm: Mapping[str, float]
    bits_per_byte: Mapping[str, float] = field(default_factory=dict)
    # This is the share of its replies that passed all checks.
    replies: float = 0
    drift: float = 0
    # This is set where its replies are shown to be worse than those of the model that was given.
    writes_worse: bool = False


def ranked(candidates: Iterable[Candidate], *, by_text_alone: bool = False) -> list[Candidate]:
    """Put the best first. A tie goes to no training, then to the lower rate, then to the first.

    Accuracy is the arms' mean and never their gap. One point of it is worth as much as one percent
    fewer bits per byte, averaged over the languages, as 0.01 bits per byte less drift, and as three
    points of good replies, which are fewer and so noisier. A model that writes worse comes after
    all that do not.
    """

    def shortfall(one: Candidate) -> tuple[bool, float, float]:
        accuracy = 0.0 if by_text_alone else fmean(one.accuracy_by_arm.values())
        merit = accuracy + one.replies / 3 - one.drift
        if one.bits_per_byte:
            merit -= fmean(map(math.log, one.bits_per_byte.values()))
        return one.writes_worse, -round(merit, 12), one.trial.learning_rate if one.trial else -1

    return sorted(candidates, key=shortfall)


@dataclass(frozen=True, kw_only=True)
class SettingsChoice(Stage):
    """It writes the best trial into rate.json, and each finalist into a file of its own."""

    # Without trials, it chooses among the finalists of its input `shortlist`.
    trials: Sequence[Trial] = ()
    finalists: int = 0

    def run(self, job: Job) -> None:
        more: dict[str, Any] = {"finalists": self.finalists} if self.finalists else {}
        trials, tokens = self.trials, 0
        if not trials:
            shortlist = read_json(job.inputs["shortlist"])
            early = (Candidate(Trial(**one), one["accuracy"]) for one in shortlist["trials"])
            trials = _best_trials(early)[: shortlist["finalists"]]
            tokens, more = shortlist["tokens"], {"early_trials": shortlist["trials"]}
        arms = [arm for arm in ARMS if f"0.{arm}.scores" in job.inputs]
        candidates, scored = [], []
        for number, trial in enumerate(trials):
            accuracy = {}
            for arm in arms:
                accuracy[arm] = read_stage(job.inputs[f"{number}.{arm}.scores"].parent).accuracy
                tokens += read_json(job.inputs[f"{number}.{arm}.training"])["tokens"]
            candidates.append(Candidate(trial, accuracy))
            scored.append(trial.to_json() | {"accuracy": accuracy})
        best = _best_trials(candidates)
        for place, finalist in enumerate(best[: self.finalists], start=1):
            write_json(job.out / f"finalist{place}.json", finalist.to_json())
        choice = best[0].to_json() | {"tokens": tokens, "trials": scored} | more
        write_checked(job.out / "rate.json", Sweep, choice)


def _best_trials(candidates: Iterable[Candidate]) -> list[Trial]:
    return [one.trial for one in ranked(candidates) if one.trial]


@dataclass(frozen=True, kw_only=True)
class ModelChoice(Stage):
    """It keeps the best of the trials' models and its input `model`, and writes choice.json."""

    trials: Sequence[Trial]
    # This is set where a later step trains on problems. A few validation answers, which that step
    # can mend, must not decide over all of the training on text.
    by_text_alone: bool = False
    # This is set where the step only gives a later one on text its start. That one can mend the
    # replies, and its choice goes by them.
    is_provisional: bool = False

    @property
    def full_version(self) -> int:
        """Only a choice that reads replies has changed since format 1."""
        return self.version + ("original.replies" in self.inputs)

    def run(self, job: Job) -> None:
        # A model's inputs begin with its trial's number. Those of the start have no prefix.
        prefixes = ["", *(f"{number}." for number in range(len(self.trials)))]
        scores = [_validation(job, prefix) for prefix in prefixes]
        candidates = [
            self._candidate(trial, one)
            for trial, one in zip((None, *self.trials), scores, strict=True)
        ]
        best = candidates.index(ranked(candidates, by_text_alone=self.by_text_alone)[0])
        keep_model(self, job, f"{prefixes[best]}model")
        if replies := job.inputs.get(f"{prefixes[best]}replies"):
            shutil.copyfile(replies, job.out / REPLIES)
        trials = [
            {
                "settings": {"learning_rate": trial.learning_rate} | trial.settings,
                "training": read_json(job.inputs[f"{prefix}training"]),
                "validation": one.model_dump(),
            }
            for trial, prefix, one in zip(self.trials, prefixes[1:], scores[1:], strict=True)
        ]
        choice = {
            "start": scores[0].model_dump(),
            "trials": trials,
            "kept": best - 1 if best else None,
            "validation": scores[best].model_dump(),
        }
        write_checked(job.out / CHOICE, Choice, choice)

    def _candidate(self, trial: Trial | None, scores: Validation) -> Candidate:
        candidate = Candidate(trial, {"subject": scores.accuracy}, scores.bits_per_byte)
        if self.is_provisional:
            return candidate
        return replace(
            candidate,
            replies=scores.replies or 0,
            drift=scores.drift or 0,
            writes_worse=bool(scores.worse_at),
        )


@dataclass(frozen=True, kw_only=True)
class FinalChoice(Stage):
    """It keeps its `model` and `replies`, or the `given` ones if those are shown to be better.

    These replies are the held-out ones, which the report shows. The last step's `choice` has what
    the validation prompts showed.
    """

    def run(self, job: Job) -> None:
        earlier = Choice(**read_json(job.inputs["choice"])).validation.worse_at
        worse = list(dict.fromkeys([*earlier, *_worse_at(job, "replies")]))
        prefix = "given." if worse else ""
        keep_model(self, job, f"{prefix}model")
        shutil.copyfile(job.inputs[f"{prefix}replies"], job.out / REPLIES)
        write_json(job.out / LAST_CHECK, LastCheck(worse_at=worse).model_dump())


def keep_model(stage: Stage, job: Job, key: str) -> None:
    """Make the stage's input `key` its own model, as a plain one."""
    model, out = job.inputs[key], job.out / "model"
    shutil.rmtree(out, ignore_errors=True)
    if is_adapted(model):
        from recovery.training.saving import write_merged

        # The next step may change any weight, and the last one's model is shipped.
        write_merged(model, out)
        return
    # The user's own files are never linked to.
    copy = link_or_copy if isinstance(stage.inputs[key], Output) else shutil.copyfile
    for path in (*contents.model_files(model, weights=True), *contents.template_files(model)):
        target = out / path.relative_to(model)
        target.parent.mkdir(parents=True, exist_ok=True)
        copy(path, target)


def _validation(job: Job, prefix: str) -> Validation:
    """Read a model's scores from its probe and replies, or from an earlier step's choice."""
    path = job.inputs[f"{prefix}scores"]
    if path.name == CHOICE:
        return Validation(**read_json(path)["validation"])
    bits = read_json(path / "bits_per_byte.json")
    found = Validation(accuracy=read_stage(path).accuracy, bits_per_byte=bits)
    if replies := job.inputs.get(f"{prefix}replies"):
        own, original = map(read_replies, (replies, job.inputs["original.replies"]))
        found.replies, found.drift = share_passed(own, original), mean_drift(own, original)
        found.worse_at = _worse_at(job, f"{prefix}replies")
    return found


def _worse_at(job: Job, key: str) -> list[str]:
    keys = (key, "given.replies", "original.replies")
    return worse_than_given(*(read_replies(job.inputs[one]) for one in keys))
