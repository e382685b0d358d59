"""Write the local text of the `smollm2-1.7b` study, as passages of at most 1,000 bytes.

A corpus reads whole documents in turn, so a run of a few thousand tokens would meet only a few of
them. The code is that of this Python's standard library.

    python benchmarks/study_text.py CORPUS OUT

CORPUS holds pl.jsonl, en.jsonl and math.jsonl, with one document a row under `text`.
"""

import json
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

from data_gen.base.files import write_lines
from data_gen.passages import cut

PASSAGE_BYTES = 1000


def write_passages(documents: Iterable[str], path: Path) -> None:
    passages = (one.text.strip() for text in documents for one in cut(text, PASSAGE_BYTES))
    write_lines(path, ({"text": text} for text in passages if text))


def main(corpus: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    for name in ("pl.jsonl", "en.jsonl", "math.jsonl"):
        rows = map(json.loads, (corpus / name).read_bytes().splitlines())
        write_passages((row["text"] for row in rows), out / name)
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    write_passages((path.read_text(encoding="utf-8") for path in modules), out / "code.jsonl")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
