"""The built wheel, in an environment that has only what it declares, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from recovery.recipe.shipped import shipped_files
from tests.recovery.conftest import SMALL

pytestmark = pytest.mark.wheel

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs a program of the new environment, and returns its output."""
    place = tmp_path_factory.mktemp("wheel")
    work = place / "moje badanie"
    work.mkdir()
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(program, *arguments):
        command = [place / "venv" / "bin" / program, *map(str, arguments)]
        ran = subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", place, ROOT], check=True
    )
    (wheel,) = place.glob("*.whl")
    venv.create(place / "venv", with_pip=True, symlinks=True)
    run("pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", wheel)
    run.work = work
    yield run
    shutil.rmtree(place / "venv")


def test_every_source_file_and_shipped_file_travels(installed):
    site = Path(installed("python", "-c", "import evals; print(evals.__file__)")).parent.parent
    assert not site.is_relative_to(ROOT)
    for package in ("data_gen", "evals", "recovery"):
        for path in (ROOT / package).rglob("*"):
            if path.is_file() and "__pycache__" not in path.parts:
                assert (site / path.relative_to(ROOT)).read_bytes() == path.read_bytes()
    for name, path in shipped_files().items():
        installed("recovery", "copy", name, "--out", f"copies/{name}")
        assert (installed.work / "copies" / name).read_bytes() == path.read_bytes()


def test_a_study_runs_from_its_recipe_to_an_exported_model(installed):
    assert json.loads(installed("recovery", "plan", "demo", "--json"))["errors"] == []
    shutil.copy(SMALL, installed.work)
    found = json.loads(installed("recovery", "run", SMALL.name, "--out", "run", "--json"))
    assert list(found["methods"]) == ["sft", "grpo"]
    installed("recovery", "report", "run", "--bundle", "bundle")
    assert "image/svg+xml" in (installed.work / "bundle" / "report.html").read_text(
        encoding="utf-8"
    )
    installed("recovery", "export", "run", "--out", "model")
    scores = installed(
        "recovery", "probe", "model", "--recipe", SMALL.name, "--out=a.jsonl", "--json"
    )
    best = max(method["after"]["subject_accuracy"] for method in found["methods"].values())
    assert json.loads(scores)["accuracy"] == pytest.approx(best)


def test_a_shipped_number_recipe_trains(installed):
    small = ["--set=encodings=[digits]", "--set=training.steps=2", "--set=evaluation.problems=8"]
    found = json.loads(installed("recovery", "numbers", "train", "addition", *small, "--json"))
    assert found["training"]["digits"]["steps"] == 2
