"""Which of a study's trained subjects is exported."""

from dataclasses import dataclass

from data_gen.base.errors import InputError
from evals.report.shapes import Report


@dataclass(frozen=True)
class Candidate:
    """A trained subject, with its accuracy on the probe."""

    method: str
    seed: int
    accuracy: float
    # This is False where the method went over its budget or trained on probe problems.
    valid: bool


@dataclass(frozen=True)
class Choice:
    model: Candidate
    candidates: list[Candidate]
    # The model had the highest probe accuracy of so many.
    best_of: int


def choose(report: Report, method: str | None, seed: int | None) -> Choice:
    """Choose the most accurate subject that fits `method` and `seed`. A tie goes to the first.

    Recovery pretraining is what post-training is compared with, so it must be asked for by name.
    """
    plain = [
        Candidate(name, run["seed"] or 0, run["after"]["subject_accuracy"], not found["faults"])
        for name, found in report["methods"].items()
        if name in report["plain_methods"]
        for run in found["runs"]
    ]
    pretraining = {name for name, found in report["methods"].items() if found["is_pretraining"]}
    candidates = [one for one in plain if one.method == method or one.method not in pretraining]
    if not candidates:
        raise InputError("The study post-trained no model. Set posttraining.methods and run it.")
    fitting = [
        one for one in candidates if method in (None, one.method) and seed in (None, one.seed)
    ]
    if not fitting:
        wanted = {"method": method, "seed": seed}
        named = " and ".join(f"{key} {one!r}" for key, one in wanted.items() if one is not None)
        offered = ", ".join(f"{one.method} with seed {one.seed}" for one in plain)
        raise InputError(f"The study has no model with {named}. It has: {offered}.")
    # A model that saw the probe's problems would win for that reason.
    eligible = [one for one in fitting if one.valid or method is not None]
    if not eligible:
        raise InputError(
            "Every method went over its budget or trained on probe problems, so no score can "
            "choose a model. Name one with --method to export it all the same."
        )
    return Choice(max(eligible, key=lambda one: one.accuracy), candidates, len(eligible))
