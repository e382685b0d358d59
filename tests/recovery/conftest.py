import json
from dataclasses import dataclass
from pathlib import Path

import pytest

import recovery

SMALL = Path(__file__).parent / "small.yaml"


@dataclass
class Finished:
    root: Path

    def stage(self, name):
        return self.root / json.loads((self.root / "study.json").read_text())["stages"][name]

    def read(self, stage, file):
        text = (self.stage(stage) / file).read_text()
        return list(map(json.loads, text.splitlines())) if file[-1] == "l" else json.loads(text)


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """A whole study, for tests to read and to copy, but not to change."""
    root = tmp_path_factory.mktemp("study") / "małe badanie"
    recovery.run(SMALL, out=root)
    return Finished(root)
