"""The settings that a step tries on validation problems, before one of them is used."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

from pydantic import BaseModel, Field

from data_gen.base.settings import Settings

# By key, the values that a step lists under `sweep`.
Sweep = Mapping[str, tuple[Any, ...]]
# One value for each swept key.
Combination = dict[str, Any]

_MOST_TRIALS = 200


class Shortlist(Settings):
    """Every trial first runs on a share of the budget, and only the best go on to the whole."""

    budget_share: float = Field(0.25, gt=0, lt=1)
    """The share of the budget that every trial gets in the short round."""

    trials: int = Field(2, ge=1)
    """So many of the best go on to the whole budget."""


class Trial(BaseModel):
    """One thing to try. A step without an optimiser has the rate 0."""

    learning_rate: float
    settings: Combination = {}

    @property
    def label(self) -> str:
        """The label ends the names of the trial's stages."""
        return f"{self.learning_rate!r}{ending(self.settings)}"

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)


def combinations(sweep: Sweep) -> list[Combination]:
    """List each combination of the swept values. An empty sweep has one, which is empty."""
    keys = sorted(sweep)
    return [dict(zip(keys, one, strict=True)) for one in product(*(sweep[key] for key in keys))]


def ending(settings: Combination) -> str:
    """Return the combination as the end of a stage's name."""
    return "".join(f".{key}={value}" for key, value in settings.items())


def checked_sweep(
    sweep: Sweep,
    shortlist: Shortlist | None,
    keys: Sequence[str],
    rates: int,
    read: Callable[[str, Any], Any],
) -> Sweep:
    """Return the sweep with each value as `read` gives it, so that 2k and 2000 are one trial."""
    checked = {}
    for key, listed in sweep.items():
        if key not in keys:
            raise ValueError(
                f"sweep cannot cover {key}. It takes {', '.join(keys)}; the rates to try are "
                "listed in learning_rates"
            )
        if not listed:
            raise ValueError(f"sweep.{key} lists no value")
        checked[key] = tuple(_simple(key, given, read(key, given)) for given in listed)
        if len(set(checked[key])) < len(listed):
            raise ValueError(f"sweep.{key} lists a value twice")
    trials = rates * math.prod(map(len, checked.values()))
    if trials > _MOST_TRIALS:
        raise ValueError(f"the sweep has {trials:,} trials, and may have {_MOST_TRIALS}")
    if shortlist and shortlist.trials >= trials:
        raise ValueError(
            f"shortlist.trials is {shortlist.trials}, which drops none of the {trials} "
            "trials. Lower it, list more settings to try, or set shortlist to null"
        )
    return checked


def _simple(key: str, given: Any, value: Any) -> Any:
    # A value becomes part of a stage's name, and what a path names would escape the fingerprint.
    if type(value) not in (bool, int, float, str) or not re.fullmatch(r"[\w.+-]+", str(value)):
        raise ValueError(f"sweep.{key} cannot be {given!r}: a sweep takes numbers and words")
    return value
