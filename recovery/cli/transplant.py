"""`recovery transplant`, whose methods and their flags come from `arms/transplant/methods/`."""

import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from data_gen.base.errors import InputError
from recovery.arms.transplant import methods
from recovery.cli.options import JsonFlag
from recovery.cli.output import console, print_json, printable

if TYPE_CHECKING:
    from recovery.arms.transplant.summary import Summary

_METHODS = "; ".join(f"{name}, {one.meaning}" for name, one in methods.by_name().items())


def _with_flags_of_methods(command: Callable[..., None]) -> Callable[..., None]:
    """Typer reads a command's signature, so a flag for each setting takes the place of `**`."""
    signature = inspect.signature(command)
    *parameters, _ = signature.parameters.values()
    for key, own in methods.own_settings().items():
        option = typer.Option(help=f"{own.meaning} Only {methods.readers_of(key)} reads it.")
        parameters.append(
            inspect.Parameter(
                key,
                inspect.Parameter.KEYWORD_ONLY,
                default=own.default,
                annotation=Annotated[type(own.default), option],
            )
        )
    command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return command


@_with_flags_of_methods
def transplant(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="A folder or hub id of an unquantized model in safetensors."
        ),
    ],
    tokenizer: Annotated[
        str, typer.Option(help="The new tokenizer: a folder, a tokenizer.json or a hub id.")
    ],
    out: Annotated[Path, typer.Option(help="A missing or empty folder for the new model.")],
    method: Annotated[
        str, typer.Option(help=f"The row of a token that the model lacks: {_METHODS}.")
    ] = methods.DEFAULT,
    byte_twins: Annotated[
        str, typer.Option(help="The row of a token that repeats another's bytes: mean or copy.")
    ] = "mean",
    seed: Annotated[int, typer.Option(help="The seed of a method that draws at random.")] = 0,
    text: Annotated[
        list[str] | None,
        typer.Option(
            help="A file, folder or glob of text in the new language. "
            f"Only {methods.readers_of('text')} reads it."
        ),
    ] = None,
    donor: Annotated[
        str | None,
        typer.Option(
            help="A model that was trained with the new tokenizer. "
            f"Only {methods.readers_of('donor')} reads it."
        ),
    ] = None,
    as_json: JsonFlag = False,
    **own_settings: float | str,
) -> None:
    """Give a model another tokenizer."""
    from recovery.arms.transplant import swap

    if text and len(text) > 1:
        raise InputError("--text is given twice. Give one folder, or a glob in quotes.")
    summary = swap.transplant(
        model,
        tokenizer,
        out,
        method=method,
        byte_twins=byte_twins,
        seed=seed,
        text=text[0] if text else None,
        donor=donor,
        **own_settings,
    )
    if as_json:
        print_json(summary)
    else:
        console().print("\n".join(map(printable, _lines(summary, out))), soft_wrap=True)


def _lines(summary: "Summary", out: Path) -> Iterator[str]:
    from recovery.arms.transplant.routes import MEANINGS

    before, after = summary["source_vocabulary"], summary["target_vocabulary"]
    yield f"Wrote {out}: {before:,} tokens became {after:,}."
    meanings = {one.route: one.meaning for one in methods.by_name().values()} | MEANINGS
    chosen = methods.by_name()[summary["method"]]
    meanings[chosen.route] = chosen.meaning
    width = max(map(len, summary["routes"]))
    for route, count in summary["routes"].items():
        if count:
            yield f"{count:>9,}  {route:<{width}}  {meanings.get(route, '')}"
    if bos := summary.get("restored_bos"):
        yield f"The model was trained with BOS, so the tokenizer now prepends {bos}."
    if chat := summary.get("chat"):
        added = f" Added: {', '.join(chat['added_tokens'])}." if chat["added_tokens"] else ""
        yield f"The chat template is kept, and stops at {', '.join(chat['stops'])}.{added}"
    for warning in summary["warnings"]:
        yield f"Warning: {warning}"
