"""recovery plan"""

from collections import defaultdict
from typing import Any

from data_gen.base.errors import InputError
from recovery.cli.options import ArmOption, JsonFlag, OutOption, RecipeArgument, SetOption
from recovery.cli.output import console, plain_table, print_json, work_prints_to_stderr


def plan(
    recipe: RecipeArgument,
    out: OutOption = None,
    overrides: SetOption = None,
    subject: ArmOption = None,
    comparator: ArmOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Check a recipe without training, and show what it would cost."""
    from recovery.running import forecast

    with work_prints_to_stderr():
        result = forecast.plan(
            recipe, out=out, overrides=overrides or (), subject=subject, comparator=comparator
        )
    if as_json:
        print_json(result)
    else:
        _print(result)
    if result["errors"]:
        raise InputError("\n       ".join(result["errors"]))


def _print(result: dict[str, Any]) -> None:
    from recovery.compute.progress import duration

    groups = defaultdict(list)
    for stage in result["stages"]:
        groups[stage["name"].split(".")[0], stage["steps"] is None].append(stage)
    headers = ("Count", "Finished", "Steps each", "Tokens each", "Time")
    table = plain_table("Stages", *headers, right=headers)
    for (name, _), stages in groups.items():
        times = [stage["seconds"] for stage in stages]
        table.add_row(
            name,
            str(len(stages)),
            str(sum(stage["finished"] for stage in stages)),
            _span(stage["steps"] for stage in stages),
            _span(stage["tokens"] for stage in stages),
            "?" if None in times else duration(sum(times)) if sum(times) else "",
        )
    seconds, size = result["seconds"], result["parameters"]
    lines = [
        "Post-training tokens are the cap, and its steps are estimated from a sample.",
        "",
        f"Model:   {f'{size:,}' if size else 'unknown'} parameters, {result['precision']}, "
        f"generating with {result['engine']}",
        f"Memory:  {_gigabytes(result['memory_bytes'])} (each process)",
        f"Disk:    {_gigabytes(result['disk_bytes'])}, "
        f"with {result['free_disk_bytes'] / 1e9:,.0f} GB free",
        *(
            f"         with compute.keep_weights={keep}: {_gigabytes(size['peak_bytes'])} at the "
            f"peak, {_gigabytes(size['end_bytes'])} at the end"
            for keep, size in result["disk_by_kept_weights"].items()
            if size
        ),
        f"Time:    {'unknown' if seconds is None else f'about {duration(seconds)}'}, "
        f"assuming {result['time_assumption']}",
    ]
    if chances := result["power"]:
        lines.append(
            f"Power:   {chances['power']:.0%} for complete recovery of a deficit of 4.1 points"
        )
    lines += [f"Warning: {warning}" for warning in result["warnings"]]
    lines += [f"Not checked: {reason}" for reason in result["unchecked"]]
    console().print(f"{result['kind'].capitalize()} {result['name']}", table, sep="\n")
    console().print("\n".join(lines), soft_wrap=True)


def _span(counts: Any) -> str:
    known = sorted({count for count in counts if count is not None})
    return "–".join(f"{count:,}" for count in dict.fromkeys(known[:1] + known[-1:]))


def _gigabytes(size: int | None) -> str:
    return "unknown" if size is None else f"about {max(size / 1e9, 0.1):,.1f} GB"
