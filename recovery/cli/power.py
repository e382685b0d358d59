"""`recovery power`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from evals.stats.thresholds import FEWEST_TESTED_SEEDS
from recovery.cli.compare import After, Before, Filter, Metric
from recovery.cli.options import JsonFlag, count
from recovery.cli.output import console, print_json

if TYPE_CHECKING:
    from evals.pilot import SourcedPower


def _size(text: str, **options: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="The study", **options)


def _assumed(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Assumptions (else the pilot's, else H51's)")


def power(
    items: Annotated[
        int | None, _size("The number of problems in the probe.", parser=count, metavar="N")
    ] = None,
    formats: Annotated[int | None, _size("The number of prompts that ask each problem.")] = None,
    seeds: Annotated[int | None, _size("The number of times that each method is trained.")] = None,
    methods: Annotated[int | None, _size("The number of methods that must all pass.")] = None,
    reference: Annotated[
        float | None, _size("The share of the deficit that a method has to beat.")
    ] = None,
    target: Annotated[
        float | None, _size("The power to find the items and seeds for, such as 0.8.")
    ] = None,
    share: Annotated[
        float | None, _assumed("The share of the deficit that each method truly wins back.")
    ] = None,
    deficit: Annotated[
        float | None, _assumed("The subject's accuracy minus the comparator's, such as -0.04.")
    ] = None,
    discordance: Annotated[
        float | None, _assumed("The share of prompts that just one arm gets right.")
    ] = None,
    discordance_after: Annotated[
        float | None, _assumed("The share of prompts that just one arm gets right afterwards.")
    ] = None,
    format_correlation: Annotated[
        float | None, _assumed("The correlation of the arms' difference between an item's formats.")
    ] = None,
    stage_correlation: Annotated[
        float | None, _assumed("The correlation of an item's difference between before and after.")
    ] = None,
    seed_correlation: Annotated[
        float | None, _assumed("The correlation of an item's difference between two seeds.")
    ] = None,
    seed_sd: Annotated[
        float | None,
        _assumed("The standard deviation of the true deficit between seeds; 0.01 is one point."),
    ] = None,
    pilot: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A finished run folder to measure the assumptions on."),
    ] = None,
    before: Annotated[tuple[str, str] | None, Before] = None,
    after: After = None,
    metric: Metric = None,
    filter: Filter = None,
    as_json: JsonFlag = False,
) -> None:
    """Work out the chance that every method passes, and the items and seeds needed."""
    stated = dict(locals())
    del stated["as_json"]
    import evals.pilot

    result = evals.pilot.power(**stated)
    if as_json:
        print_json(result)
    else:
        console().print("\n".join(_lines(result)), soft_wrap=True)


def _lines(result: "SourcedPower") -> list[str]:
    given = result["assumptions"]
    target = f"{given['target']:.0%} power"
    return [
        *_chances(result),
        f"Items needed for {target} with --seeds {given['seeds']}: "
        + _needed(result["items_needed"]),
        f"Seeds needed for {target} with --items {given['items']}: "
        + _needed(result["seeds_needed"]),
        "",
        "seeds  items needed",
        *(f"{row['seeds']:>5}  {_needed(row['items_needed'])}" for row in result["by_seeds"]),
        "",
        "share  power",
        *(f"{row['share']:>5.2f}  {row['power']:.0%}" for row in result["by_share"]),
        "",
        *(
            f"--{name.replace('_', '-'):<19} {round(value, 4):<10}{result['sources'][name]}"
            for name, value in given.items()
        ),
        *result["notes"],
    ]


def _chances(result: "SourcedPower") -> list[str]:
    given = result["assumptions"]
    if given["seeds"] < FEWEST_TESTED_SEEDS:
        return ["Power: none, as a method with one seed is never supported or refuted."]
    return [
        f"Power: {result['power']:.0%} that every method passes ({result['power_per_method']:.0%} "
        f"for each), if the true share is {given['share']:.3g}.",
        f"A method whose true share is just {given['reference']:.4g} passes "
        f"{result['false_positive_rate']:.1%} of the time.",
    ]


def _needed(size: int | None) -> str:
    return "out of reach" if size is None else f"{size:,}"
