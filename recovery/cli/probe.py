"""recovery probe"""

from pathlib import Path
from typing import Annotated

import typer

from recovery.cli.options import ItemsOption, JsonFlag, ProbeRecipeOption, SetOption
from recovery.cli.output import console, print_json, work_prints_to_stderr


def probe(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A folder or a hub id.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="JSON Lines, one row a prompt.")],
    items: ItemsOption = None,
    recipe: ProbeRecipeOption = None,
    overrides: SetOption = None,
    validation: Annotated[
        bool, typer.Option("--validation", help="Ask validation problems, to choose settings by.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Score a model on the digit probe."""
    from recovery.diagnosis import lone_probe

    with work_prints_to_stderr():
        scores = lone_probe.probe(
            model, out, items=items, recipe=recipe, overrides=overrides or (), validation=validation
        )
    if as_json:
        print_json(scores)
        return
    choice = "not measured: formulas have no fair distractors"
    if "choice_accuracy" in scores:
        choice = f"{scores['choice_accuracy']:.1%} (chance is 25%)"
    console().print(
        f"{scores['items']:,} {scores['split']} items, {scores['prompts']:,} prompts "
        f"({scores['engine']}, {scores['precision']})\n"
        f"accuracy         {scores['accuracy']:.1%}\n"
        f"extraction rate  {scores['extraction_rate']:.1%}\n"
        f"forced choice    {choice}\n"
        f"Results: {out}",
        soft_wrap=True,
    )
