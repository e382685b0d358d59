"""Whether a study has enough items and seeds, as `plan` says it. A repair has no verdict."""

from typing import Any

from evals.stats.estimates import FEWEST_DIFFERING_ITEMS
from evals.stats.power import assumed_power
from evals.stats.thresholds import FEWEST_SEEDS, FEWEST_TESTED_SEEDS
from recovery.recipe.study import StudyRecipe


def study_power(recipe: StudyRecipe) -> dict[str, Any]:
    """Return what `recovery power` gives for the study's sizes."""
    return assumed_power(
        items=max(recipe.probe.items, FEWEST_DIFFERING_ITEMS),
        formats=1 if recipe.problems.file else len(recipe.problems.formats),
        seeds=recipe.posttraining.seeds,
        methods=len(recipe.judged_cures) or 1,
        reference=recipe.analysis.planning_reference,
    )


def power_warnings(power: dict[str, Any]) -> list[str]:
    seeds, warnings = power["assumptions"]["seeds"], []
    if seeds < FEWEST_TESTED_SEEDS:
        return ["with one seed, the study is never supported or refuted. Raise posttraining.seeds."]
    if seeds < FEWEST_SEEDS:
        warnings.append(
            f"under {FEWEST_SEEDS} seeds, a result is conditional on those runs, and a false "
            "verdict is about twice as likely as it should be. Raise posttraining.seeds."
        )
    if power["power"] < power["assumptions"]["target"]:
        warnings.append(
            "underpowered: with a deficit of 4.1 points, even complete recovery would pass every "
            f"method's test only {power['power']:.0%} of the time. {_sizes_needed(power)} "
            "`recovery power` takes other assumptions, or a pilot."
        )
    return warnings


def _sizes_needed(power: dict[str, Any]) -> str:
    """Name up to three sizes that reach the target, with no fewer seeds than the study has."""
    given = power["assumptions"]
    items_by_seeds = {row["seeds"]: row["items_needed"] for row in power["by_seeds"]}
    if given["seeds"] >= FEWEST_SEEDS:
        items_by_seeds[given["seeds"]] = power["items_needed"]
    if power["seeds_needed"]:
        items_by_seeds[power["seeds_needed"]] = given["items"]
    enough = [
        f"{items:,} items with {seeds} seeds"
        for seeds, items in sorted(items_by_seeds.items())
        if items and seeds >= given["seeds"]
    ]
    if not enough:
        return f"No size reaches {given['target']:.0%}."
    return f"{given['target']:.0%} takes {', or '.join(enough[:3])}."
