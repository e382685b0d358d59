"""`recovery extend`."""

from pathlib import Path
from typing import Annotated

import typer

from recovery.cli.options import JsonFlag
from recovery.cli.output import console, print_json, printable


def extend(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="A folder or a hub id. Only its tokenizer, a BPE one, is read."
        ),
    ],
    text: Annotated[
        list[str],
        typer.Option(
            metavar="PATH", help="A file, folder or glob of text in the new language. Repeatable."
        ),
    ],
    tokens: Annotated[str, typer.Option(metavar="N", help="How many tokens to add, such as 16k.")],
    out: Annotated[Path, typer.Option(help="A missing or empty folder for the tokenizer.")],
    prune: Annotated[
        str, typer.Option(metavar="N", help="How many rare tokens to remove first.")
    ] = "0",
    as_json: JsonFlag = False,
) -> None:
    """Teach a model's own tokenizer the words of your text."""
    from recovery.arms.extension.extend import extend as write_extension

    found = write_extension(model, out, text=text, tokens=tokens, prune=prune)
    if as_json:
        print_json(found)
        return
    lines = (
        f"Wrote {out}: {found['source_vocabulary']:,} tokens became {found['vocabulary']:,}.",
        f"The {found['words']:,} words that it learnt from take "
        f"{found['tokens_per_word_after']:.2f} tokens each, and took "
        f"{found['tokens_per_word_before']:.2f}.",
        "`recovery audit` measures it on other text. `recovery transplant` gives it to the model.",
    )
    console().print("\n".join(map(printable, lines)), soft_wrap=True)
