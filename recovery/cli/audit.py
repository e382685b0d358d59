"""recovery audit"""

from collections.abc import Callable, Iterator
from typing import Annotated, Any

import typer
from rich.console import RenderableType
from rich.table import Table

from evals.report.phrases import percent
from recovery.cli.options import JsonFlag, labelled
from recovery.cli.output import (
    console,
    plain_table,
    print_json,
    printable,
    work_prints_to_stderr,
)

_SIDES = ("original", "new")
_SHARES = {"saved": "tokens saved", "crossing": "cross old boundaries", "cutting": "cut old tokens"}


def audit(
    original: Annotated[
        str, typer.Argument(metavar="ORIGINAL", help="The model's tokenizer: a path or a hub id.")
    ],
    new: Annotated[
        list[str], typer.Argument(metavar="NEW...", help="One or more tokenizers to swap in.")
    ],
    text: Annotated[
        list[str] | None,
        typer.Option(metavar="[LABEL=]FILE", help="Text, JSONL or Parquet. Repeatable."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what each new tokenizer would save, how it differs on numbers, and what it risks."""
    from recovery.diagnosis.audit import findings

    with work_prints_to_stderr():
        found = findings.audit(original, new, text=labelled(text))
    if as_json:
        print_json(found)
        return
    for candidate in found["candidates"]:
        for block in (*_blocks(candidate), ""):
            console().print(block)
    console().print(_choice(found["candidates"]))


def _choice(candidates: list[dict[str, Any]]) -> Table:
    table = plain_table("", *(printable(one["new"]["name"]) for one in candidates))

    def row(label: str, cell: Callable[[dict[str, Any]], str]) -> None:
        table.add_row(printable(label), *(printable(cell(one)) for one in candidates))

    for key, title in _SHARES.items():
        for label in candidates[0]["languages"]:
            shares = (percent(one["languages"][label][key]) for one in candidates)
            table.add_row(printable(f"{title}: {label}"), *shares)
    if len(candidates[0]["languages"]) > 1:
        row("breaks even", _break_even)
    if candidates[0]["parameters"]:
        row("parameters", lambda one: f"{one['parameters']['change']:+,}")
    row("chat", _chat)
    row("high risks", lambda one: str(sum(risk["severity"] == "high" for risk in one["risks"])))
    return table


def _break_even(found: dict[str, Any]) -> str:
    mixes = [
        f"at {m['share']:.1%} {m['gains']}, the rest {m['loses']}" for m in found["break_even"]
    ]
    loses = any(one["saved"] < 0 for one in found["languages"].values())
    return "; ".join(mixes) or ("never" if loses else "no language loses")


def _chat(found: dict[str, Any]) -> str:
    if not (chat := found["chat"]):
        return "none: a base model"
    added = f"; adds {' '.join(chat['added_tokens'])}" * bool(chat["added_tokens"])
    return f"kept; stops at {' '.join(chat['stops'])}{added}"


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
