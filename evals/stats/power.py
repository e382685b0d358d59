"""The chance that every method passes its test, and the items and seeds that it takes.

The means are taken as normal. Given the deficit that a study happens to measure before
post-training, the methods are independent, so the joint power is one integral over that deficit.
The guards are left out; they can only lower the chance of `supported`.
"""

import math
from collections.abc import Callable
from typing import Any, Self, TypedDict

import numpy as np
from pydantic import Field, model_validator
from scipy import special

from data_gen.base.settings import Settings
from data_gen.base.validation import validate
from evals.stats.estimates import ALPHA, FEWEST_DIFFERING_ITEMS, critical_t
from evals.stats.settings import H51_REFERENCE
from evals.stats.thresholds import FEWEST_SEEDS, FEWEST_TESTED_SEEDS

MOST_ITEMS = 10**6
MOST_SEEDS = 1000
_SHARES = (0.6, 0.75, 0.9, 1.0)
_SEEDS = (3, 5, 10, 20)


class Assumptions(Settings):
    """A study's size, and what is taken to be true. The deficit and discordance are H51's."""

    items: int = Field(300, ge=FEWEST_DIFFERING_ITEMS, le=10**9)
    """The probe has this many problems."""

    formats: int = Field(3, ge=1, le=10**6)
    """Each problem is asked in this many prompts."""

    seeds: int = Field(5, ge=1, le=10**6)
    """Each method is trained this many times. With one seed, no method can pass."""

    methods: int = Field(2, ge=1, le=1000)
    """This many methods must all pass."""

    reference: float = Field(H51_REFERENCE, ge=-1, le=2)
    """A method has to win back more than this share of the deficit."""

    share: float = Field(1.0, ge=-10, le=10)
    """Each method truly wins back this share. Complete recovery, or 1, is the easiest case."""

    deficit: float = Field(-37 / 900, gt=-1, lt=0)
    """This is the subject's accuracy minus the comparator's before post-training."""

    discordance: float = Field(117 / 900, gt=0, le=1)
    """Just one arm is right on this share of the prompts. It is at least the deficit's size."""

    discordance_after: float = Field(117 / 900, ge=0, le=1)
    """After post-training, just one arm is right on this share of the prompts."""

    format_correlation: float = Field(0.1, ge=0, le=1)
    """The difference between the arms correlates by this much between two formats of an item."""

    stage_correlation: float = Field(0.0, ge=-1, le=1)
    """An item's difference correlates by this much between before and after post-training."""

    seed_correlation: float = Field(1.0, ge=0, le=1)
    """An item's difference correlates by this much between seeds. At 1, none averages out."""

    seed_sd: float = Field(0.01, ge=0, le=0.5)
    """The true deficit varies between seeds with this standard deviation; 0.01 is one point."""

    target: float = Field(0.8, gt=0, lt=1)
    """The items and seeds that are needed are those that reach this power."""

    @model_validator(mode="after")
    def _check_discordance(self) -> Self:
        gaps = {"discordance": self.deficit, "discordance_after": self.deficit * (1 - self.share)}
        for name, gap in gaps.items():
            if getattr(self, name) < abs(gap) - 1e-9:
                raise ValueError(
                    f"{name} is {getattr(self, name):g}, but arms that are {abs(gap):g} apart "
                    f"differ on at least that share of the prompts; raise {name}"
                )
        return self

    def but(self, **changes: float) -> Self:
        return self.model_copy(update=changes)


class PowerAtShare(TypedDict):
    share: float
    power: float


class ItemsAtSeeds(TypedDict):
    seeds: int
    items_needed: int | None


class Power(TypedDict):
    """A study's chances. A size that is needed is None where none reaches the target."""

    power: float
    power_per_method: float
    false_positive_rate: float
    items_needed: int | None
    seeds_needed: int | None
    by_share: list[PowerAtShare]
    by_seeds: list[ItemsAtSeeds]
    assumptions: dict[str, float]


def assumed_power(**assumptions: float) -> dict[str, Any]:
    """Return the `Power` of a study, given any fields of `Assumptions` by name."""
    return dict(power_of(validate(Assumptions, assumptions)))


def power_of(given: Assumptions) -> Power:
    alone = given.but(methods=1)
    return {
        "power": joint_power(given),
        "power_per_method": joint_power(alone),
        "false_positive_rate": joint_power(alone.but(share=given.reference)),
        "items_needed": _items_needed(given),
        "seeds_needed": _least(
            lambda seeds: _is_enough(given.but(seeds=seeds)), FEWEST_SEEDS, MOST_SEEDS
        ),
        "by_share": [
            {"share": share, "power": joint_power(given.but(share=share))}
            for share in _SHARES
            if share > given.reference
        ],
        "by_seeds": [
            {"seeds": seeds, "items_needed": _items_needed(given.but(seeds=seeds))}
            for seeds in _SEEDS
        ],
        "assumptions": given.model_dump(),
    }


def joint_power(given: Assumptions) -> float:
    """Return the chance that the deficit is shown and that every method passes."""
    if given.seeds < FEWEST_TESTED_SEEDS:
        return 0.0
    items, seeds, left = given.items, given.seeds, 1 - given.reference
    deficit_after = given.deficit * (1 - given.share)
    # The next variances are those of one seed's mean over all items.
    scale = (1 + (given.formats - 1) * given.format_correlation) / (given.formats * items)
    before = (given.discordance - given.deficit**2) * scale
    one_seed = max(given.discordance_after - deficit_after**2, 0) * scale
    # What differs between seeds on an item averages out, and also widens the spread of seed means.
    fleeting = one_seed * (1 - given.seed_correlation)
    after = one_seed - fleeting + fleeting / seeds
    slope = given.stage_correlation * math.sqrt(one_seed / before)
    unexplained = max(after - slope**2 * before, 1e-18)
    item_variance = unexplained + (slope - left) ** 2 * before

    # What a method needs to pass depends on the spread that its seeds happen to show.
    spread = special.chdtri(seeds - 1, _midpoints(48)) / (seeds - 1)  # [spread]
    seed_variance = (given.seed_sd**2 + fleeting) / seeds * spread
    variance = item_variance + seed_variance
    doubt = item_variance**2 / (items - 1) + seed_variance**2 / (seeds - 1)
    needed = special.stdtrit(variance**2 / doubt, 1 - ALPHA) * np.sqrt(variance)

    shown = float(special.ndtr(-given.deficit / math.sqrt(before) - critical_t(items - 1)))
    # Luck is the error of the measured deficit, in those studies that show one.
    luck = special.ndtri(_midpoints(200) * shown)[:, None] * math.sqrt(before)  # [luck, 1]
    contrast = deficit_after - left * given.deficit + (slope - left) * luck
    error = math.sqrt(unexplained + given.seed_sd**2 / seeds)
    passes = special.ndtr((contrast - needed) / error).mean(axis=1)  # [luck]
    return shown * float((passes**given.methods).mean())


def _midpoints(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) / count


def _is_enough(given: Assumptions) -> bool:
    return given.share > given.reference and joint_power(given) >= given.target


def _items_needed(given: Assumptions) -> int | None:
    return _least(
        lambda items: _is_enough(given.but(items=items)), FEWEST_DIFFERING_ITEMS, MOST_ITEMS
    )


def _least(is_enough: Callable[[int], bool], low: int, most: int) -> int | None:
    """Search upwards, since with few seeds a vast probe costs degrees of freedom and so power."""
    high = low
    while not is_enough(high):
        if high == most:
            return None
        low, high = high + 1, min(2 * high, most)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if is_enough(middle) else (middle + 1, high)
    return high
