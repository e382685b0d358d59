"""The stages' work of choosing among a method's trials, by validation problems alone."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

Trial = Mapping[str, Any]


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """By the arms' mean accuracy, never their gap. A tie goes to the lower rate, then the first."""

    def shortfall(trial: Trial) -> tuple[float, float]:
        return -round(fmean(trial["accuracy"].values()), 12), trial["learning_rate"]

    return sorted(trials, key=shortfall)


def choice(trial: Trial) -> dict[str, Any]:
    """What a later stage needs to repeat the trial."""
    return {key: trial[key] for key in ("learning_rate", "settings") if key in trial}
