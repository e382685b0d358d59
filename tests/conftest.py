import gc
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"small", "format_1", "real_data"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """Every stage collects garbage, which is slow while it goes through the libraries too."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def real_data():
    """The real tokenizers and text, which are not ours to ship."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real tokenizers and text in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def cases():
    return ROOT / "tests" / "cases"


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the `recovery` command in this process."""
    from recovery.cli import main

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["recovery", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def format_1(cases, tmp_path, monkeypatch):
    """Work in a copy of the folders that the first release stored."""
    with tarfile.open(cases / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
