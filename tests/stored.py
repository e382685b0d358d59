"""Comparing what a release stored with what today's code gives."""

import json
import re
from pathlib import Path

import pytest


def assert_kept(old, new, place="$"):
    """Every key and figure is still there. Sentences may be reworded, and keys added."""
    if place.endswith(".format_version"):
        assert new >= old, place
    elif re.search(r"_splitting\[\d+\]\.(choice_deficit\.)?ci$", place) and None not in old:
        # These parts have items of unequal size, whose intervals were too narrow.
        assert new[0] <= old[0] + 1e-9 and new[1] >= old[1] - 1e-9, place
    elif place.endswith("guards.damage.status") and (old, new) == ("fired", "passed"):
        # It fired for any low share, where nothing was damaged.
        pass
    elif isinstance(old, dict):
        for key, value in old.items():
            assert key in new, f"{place}.{key} is gone"
            assert_kept(value, new[key], f"{place}.{key}")
    elif isinstance(old, list) and not place.endswith(_SENTENCES) and not _has_sentences(old):
        assert len(new) == len(old), place
        for index, (one, other) in enumerate(zip(old, new, strict=True)):
            assert_kept(one, other, f"{place}[{index}]")
    elif isinstance(old, list) or _has_sentences([old]):
        assert type(new) is type(old), place
    else:
        assert new == (pytest.approx(old, rel=1e-3, abs=1e-4) if type(old) is float else old), place


_SENTENCES = (".warnings", ".cautions")


def _has_sentences(values):
    return any(isinstance(one, str) and " " in one for one in values)


def stored(name):
    return json.loads(Path(name).read_text())


def stage_files(folder):
    paths = Path(folder, "stages").rglob("*")
    return {path: path.read_bytes() for path in paths if path.is_file()}


def stages_made(folder, before):
    """The names of the stages that have finished since `before` was taken."""
    new = stage_files(folder).keys() - before.keys()
    return {stored(path)["stage"] for path in new if path.name == "manifest.json"}


def assert_prints_as_before(cli):
    for line in Path("printed/commands.txt").read_text().splitlines():
        name, *arguments = line.split()
        # This is the changelog's upgrade step for the new default grammar.
        more = ["--grammar", "plain"] if name == "trace" else []
        outcome = cli(*arguments, *more, "--json")
        assert outcome.code == 0, outcome.err
        assert_kept(stored(f"printed/{name}.json"), json.loads(outcome.out), name)
