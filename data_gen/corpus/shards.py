"""A corpus folder: `corpus.json`, `held_out.json`, and text shards with one step on each line."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from data_gen.base.errors import InputError
from data_gen.base.files import read_json
from data_gen.base.format_version import refuse_newer

SUMMARY = "corpus.json"
HELD_OUT = "held_out.json"


class SourceSummary(TypedDict):
    share: float
    revision: str
    tokens: int
    documents: int
    # The rest count rows that were passed over. `filtered_by` goes by field and then by value.
    filtered: int
    filtered_by: dict[str, dict[str, int]]
    screened: int
    empty: int
    held_out: int


class HeldOutSummary(TypedDict):
    documents: int
    bytes: int


class CorpusSummary(TypedDict):
    """The contents of `corpus.json`."""

    format_version: int
    steps: int
    step_tokens: int
    seed: int
    tokens: int
    sources: dict[str, SourceSummary]
    screen: dict[str, str] | None
    held_out: dict[str, HeldOutSummary]
    shard_steps: list[int]


class Piece(NamedTuple):
    """A document, or the part of one that lies in a step."""

    text: str
    source: str
    ends_document: bool


class Step(NamedTuple):
    base_tokens: int
    pieces: list[Piece]

    def line(self) -> bytes:
        return json.dumps(self._asdict(), ensure_ascii=False).encode() + b"\n"


def shard_path(folder: Path, index: int) -> Path:
    return folder / f"steps-{index:05d}.jsonl"


def remove(folder: Path, *patterns: str) -> None:
    """Clear away these files, and the drafts that a killed run left."""
    for pattern in (*patterns, ".*.partial"):
        for path in sorted(folder.glob(pattern)):
            path.unlink()


def damaged(path: Path) -> InputError:
    return InputError(
        f"{path} is missing or damaged. Delete {path.parent} and run the command again."
    )


def read_summary(path: Path) -> dict[str, Any]:
    summary = read_json(path)
    refuse_newer(summary, path)
    return summary


def read_counted_steps(folder: Path) -> Iterator[Step]:
    for index, expected in enumerate(read_summary(folder / SUMMARY)["shard_steps"]):
        path = shard_path(folder, index)
        found = 0
        try:
            with path.open("rb") as file:
                for step in map(json.loads, file):
                    found += 1
                    yield Step(step["base_tokens"], [Piece(*piece) for piece in step["pieces"]])
        except (FileNotFoundError, ValueError) as error:
            raise damaged(path) from error
        if found != expected:
            raise damaged(path)


def read_steps(folder: Path) -> Iterator[list[Piece]]:
    return (step.pieces for step in read_counted_steps(folder))


def read_held_out(folder: Path) -> dict[str, list[str]]:
    """Return each language's held-out documents."""
    read_summary(folder / SUMMARY)
    return read_json(folder / HELD_OUT)


def held_out_documents(path: Path | None) -> list[str]:
    """Return the documents of every language in a corpus's `held_out.json`, if one is given."""
    if path is None:
        return []
    return [text for texts in read_held_out(path.parent).values() for text in texts]
