"""recovery audit"""

from collections.abc import Iterator
from typing import Annotated, Any

import typer
from rich.console import RenderableType
from rich.table import Table

from recovery.cli.options import JsonFlag
from recovery.cli.output import (
    console,
    plain_table,
    print_json,
    printable,
    work_prints_to_stderr,
)

_SIDES = ("original", "new")


def audit(
    original: Annotated[
        str, typer.Argument(metavar="ORIGINAL", help="The model's tokenizer: a path or a hub id.")
    ],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The tokenizer to swap in.")],
    text: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="Text, JSONL or Parquet in your language. Repeatable."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show how two tokenizers differ on numbers and text, and the risks of swapping them."""
    from recovery.diagnosis.audit import findings

    with work_prints_to_stderr():
        found = findings.audit(original, new, text=text)
    if as_json:
        print_json(found)
        return
    for block in _blocks(found):
        console().print(block)


def _blocks(found: dict[str, Any]) -> Iterator[RenderableType]:
    yield from (_tokenizers(found), "", _samples(found), "", _lengths(found), "")
    if not found["risks"]:
        yield "No risk found: the tokenizers treat numbers alike."
        return
    yield "Risks, worst first"
    risks = Table.grid(padding=(0, 2))
    for risk in found["risks"]:
        risks.add_row(risk["severity"], printable(risk["message"]))
    yield risks


def _tokenizers(found: dict[str, Any]) -> Table:
    table = plain_table("", *_SIDES)

    def row(label: str, cells: Iterator[str]) -> None:
        table.add_row(label, *map(printable, cells))

    sides, overlap = [found[side] for side in _SIDES], found["overlap"]
    row("name", (side["name"] for side in sides))
    row("tokens", (f"{side['size']:,}" for side in sides))
    row("shared", (f"{overlap['shared']:,} ({overlap[f'share_of_{s}']:.0%})" for s in _SIDES))
    row("digits", (side["digit_scheme"] for side in sides))
    row("space joins digits", ("yes" if side["space_joins_digits"] else "no" for side in sides))
    row("byte twins", (f"{side['byte_twins']:,}" for side in sides))
    row("BOS", (side["bos"] or "none" for side in sides))
    row("EOS", (side["eos"] for side in sides))
    row("prefix space", (side["prefix_space"] for side in sides))
    if text := found["text"]:
        table.add_section()
        row("words read", (f"{text['words']:,}" for _ in _SIDES))
        row("tokens per word", (f"{text[side]['tokens_per_word']:.2f}" for side in _SIDES))
        row("bytes per token", (f"{text[side]['bytes_per_token']:.2f}" for side in _SIDES))
        table.add_row("text in shared tokens", "", f"{text['shared_share']:.0%}")
    return table


def _samples(found: dict[str, Any]) -> Table:
    table = plain_table("", *_SIDES, "")
    table.caption, table.caption_justify = "Spaces separate tokens; ␣ is a space in one.", "left"
    kind = None
    for sample in found["samples"]:
        label = sample["kind"].replace("_", " ") * (sample["kind"] != kind)
        kind = sample["kind"]
        splits = (
            " ".join(printable(token).replace(" ", "␣") for token in sample[side])
            or f"cannot write {sample['text']!r}"
            for side in _SIDES
        )
        table.add_row(label, *splits, "" if sample["alike"] else "differs")
    return table


def _lengths(found: dict[str, Any]) -> RenderableType:
    lengths = found["lengths"]
    if all(row["alike"] == 1 for row in lengths):
        return f"Random numbers of 1 to {lengths[-1]['digits']} digits are all grouped alike."
    headers = ("digits", "original tokens", "new tokens", "grouped alike")
    table = plain_table(*headers, right=headers)
    for row in lengths:
        tokens = (f"{row[f'{side}_tokens']:.1f}" for side in _SIDES)
        table.add_row(str(row["digits"]), *tokens, f"{row['alike']:.0%}")
    return table
