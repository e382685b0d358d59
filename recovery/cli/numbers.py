"""recovery numbers"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from recovery.cli.options import JsonFlag, OutOption, SetOption
from recovery.cli.output import console, print_json, work_prints_to_stderr
from recovery.cli.run import resumable
from recovery.cli.tables import print_table

if TYPE_CHECKING:
    from recovery.numbers.comparison import Comparison

numbers = typer.Typer(
    help="Compare ways to represent numbers, on small models that are trained from scratch.",
    no_args_is_help=True,
)

Problem = Annotated[
    str,
    typer.Argument(
        metavar="PROBLEM", help="One of + - * / on whole numbers from -999 to 999, such as 842/37."
    ),
]
# Without this, "-5+3" would be taken for an option.
_MAY_START_WITH_MINUS = {"ignore_unknown_options": True}


@numbers.command()
def train(
    recipe: Annotated[
        str,
        typer.Argument(metavar="RECIPE", help="A YAML file, or a shipped one such as addition."),
    ],
    out: OutOption = None,
    overrides: SetOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Train each encoding of a recipe on equally many problems, and compare them."""
    from recovery.numbers import experiment

    with resumable(), work_prints_to_stderr():
        found = experiment.train(recipe, out=out, overrides=overrides or ())
    _print_comparison(found, out or Path("runs", found["name"]), as_json)


@numbers.command("eval")
def evaluate(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The folder that `numbers train` wrote.")
    ],
    overrides: SetOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Test trained encodings again, such as on longer operands."""
    from recovery.numbers import experiment

    with work_prints_to_stderr():
        found = experiment.evaluate(folder, overrides=overrides or ())
    _print_comparison(found, folder, as_json)


@numbers.command(context_settings=_MAY_START_WITH_MINUS)
def trace(
    problem: Problem,
    as_json: JsonFlag = False,
    grammar: Annotated[
        Literal["plain", "split"],
        typer.Option(
            help="The steps to write. split breaks up signs, quotient digits and rounding."
        ),
    ] = "split",
) -> None:
    """Print the steps that the calculator is taught to write for a problem."""
    from recovery.numbers import calculator

    found = calculator.trace(problem, grammar=grammar)
    if as_json:
        print_json(found)
    else:
        print(f"{found['problem']}{found['trace']}\nAnswer: {found['answer']}")


@numbers.command(context_settings=_MAY_START_WITH_MINUS)
def solve(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A trained calculator's folder.")],
    problem: Problem,
    as_json: JsonFlag = False,
) -> None:
    """Ask a trained calculator, and name its first wrong step."""
    from recovery.numbers import calculator

    with work_prints_to_stderr():
        found = calculator.solve(model, problem)
    if as_json:
        print_json(found)
        return
    verdict = "right" if found["correct"] else f"wrong; it is {found['expected']}"
    print(f"{found['problem']}{found['trace']}\nAnswer: {found['answer'] or 'none'} ({verdict})")
    if step := found["first_wrong_step"]:
        written, expected = (step[key] or "nothing" for key in ("written", "expected"))
        print(f"First wrong step: {step['number']}, the {step['name']}: {written} for {expected}")


def _print_comparison(found: "Comparison", folder: Path, as_json: bool) -> None:
    if as_json:
        print_json(found)
        return
    from recovery.numbers import comparison

    for table in comparison.tables(found):
        print_table(table, titled=True)
    lines = [*comparison.summary(found), f"See {folder / 'comparison.md'} (also .json and .svg)."]
    console().print("\n".join(lines))
