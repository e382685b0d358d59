"""Which of a study's trained subjects is exported."""

from dataclasses import dataclass
from typing import Any

from data_gen.base.errors import InputError


@dataclass(frozen=True)
class Candidate:
    method: str
    seed: int
    accuracy: float
    # False where the method went over its budget or trained on probe problems.
    valid: bool


@dataclass(frozen=True)
class Choice:
    model: Candidate
    candidates: list[Candidate]
    # How many models it was the best of, by probe accuracy.
    best_of: int


def choose(report: dict[str, Any], method: str | None, seed: int | None) -> Choice:
    """The most accurate of those that fit `method` and `seed`. A tie goes to the first.

    Recovery pretraining is what post-training is compared with, so it must be asked for by name.
    """
    plain = [
        Candidate(name, run["seed"], run["after"]["subject_accuracy"], not found["faults"])
        for name, found in report["methods"].items()
        if name in report["plain_methods"]
        for run in found["runs"]
    ]
    candidates = [
        c for c in plain if c.method == method or not report["methods"][c.method]["is_pretraining"]
    ]
    if not candidates:
        raise InputError("The study post-trained no model. Set posttraining.methods and run it.")
    fitting = [c for c in candidates if method in (None, c.method) and seed in (None, c.seed)]
    if not fitting:
        wanted = {"method": method, "seed": seed}
        named = " and ".join(f"{key} {one!r}" for key, one in wanted.items() if one is not None)
        offered = ", ".join(f"{c.method} with seed {c.seed}" for c in plain)
        raise InputError(f"The study has no model with {named}. It has: {offered}.")
    # A model that saw the probe's problems would win for that reason.
    eligible = [c for c in fitting if c.valid or method is not None]
    if not eligible:
        raise InputError(
            "Every method went over its budget or trained on probe problems, so no score can "
            "choose a model. Name one with --method to export it all the same."
        )
    return Choice(max(eligible, key=lambda c: c.accuracy), candidates, len(eligible))
