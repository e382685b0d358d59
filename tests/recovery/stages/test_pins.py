"""What enters a fingerprint."""

from pathlib import Path

import pytest
from pydantic import BaseModel

import recovery
from data_gen.corpus.settings import Source
from recovery.stages.pins import Pins


class Inner(BaseModel):
    texts: dict[str, list[recovery.Text]]
    table: Path
    source: Source


class Outer(recovery.Method):
    inners: tuple[Inner, ...]


@pytest.mark.parametrize("changed", ["text.txt", "table.bin", "source.txt"])
def test_files_count_by_their_contents_at_any_depth(tmp_path, changed):
    def described(folder):
        inner = {
            "texts": {"a": [str(folder / "text.txt")]},
            "table": folder / "table.bin",
            "source": {"path": str(folder / "source.txt"), "share": 1},
        }
        return Pins(tmp_path / "pins.json").describe({"method": Outer(inners=[inner])})

    for folder in (tmp_path / "a", tmp_path / "b"):
        folder.mkdir()
        for name in ("text.txt", "table.bin", "source.txt"):
            (folder / name).write_text(name)
    assert described(tmp_path / "a") == described(tmp_path / "b")
    (tmp_path / "b" / changed).write_text("other")
    assert described(tmp_path / "a") != described(tmp_path / "b")


def test_a_nested_data_set_gets_its_pinned_revision(tmp_path):
    pins = Pins(tmp_path / "pins.json")
    pins.choices["data set owner/name at main"] = "a" * 40
    inner = Inner(texts={}, table=tmp_path, source=Source(dataset="owner/name", share=1))
    assert pins.pinned(Outer(inners=[inner])).inners[0].source.revision == "a" * 40
    assert pins.describe(Outer(inners=[inner]))["inners"][0]["source"]["revision"] == "a" * 40
