"""A change of the code's layout must leave every seeded loss and token count as it was.

The runs start from a stored model and are short, so another processor's rounding stays small. After
a change that is meant to train otherwise, run this file as a script to store the new figures.
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

import recovery

CASES = Path(__file__).parent / "cases"
PINNED = CASES / "seeded-losses.json"
PROBLEMS = {"digits": [1, 2], "largest": 20, "decimals": [0], "list_length": 3}
TEXTS = {"polish": "inputs/polish.jsonl", "english": "inputs/english.jsonl"}
STUDY = {
    "base": "inputs/base",
    "tokenizer": "inputs/tokenizer",
    "problems": PROBLEMS,
    "corpus": {
        "held_out_bytes": 300,
        "sources": {name: {"path": path, "share": 1} for name, path in TEXTS.items()},
    },
    "pretraining": {"steps": 2, "step_tokens": 300, "sequence_length": 64, "learning_rate": 1e-3},
    "rescue": {"steps": 2, "sources": {"math": {"generated": "worksheets", "share": 1}}},
    "probe": {"items": 8, "shots": 1, "completion_bytes": 16},
    "benchmark": {"files": "inputs/questions.jsonl", "shots": 1, "completion_bytes": 12},
    "posttraining": {
        "budget_tokens": 2000,
        "seeds": 1,
        "wordings": "probe",
        "validation_items": 4,
        "passage_bytes": 100,
    },
    "sft": {"learning_rates": [1e-3, 1e-2], "problems_per_step": 4, "replay_share": 0.2},
    "grpo": {"learning_rates": 1e-3, "problems_per_step": 2, "signal_groups": 0, "shots": 0},
    "text": {"learning_rates": 1e-3, "step_tokens": 512},
    "distillation": {"learning_rates": 1e-3, "step_tokens": 512},
    "rows": {"step_tokens": 512},
    "exploratory": {"methods": ["fone"], "learning_rates": 1e-3, "problems_per_step": 8},
    "compute": {"processes": 1, "engine": "transformers"},
}
REPAIR = {
    "problems": PROBLEMS,
    "probe": {"items": 8, "shots": 1, "completion_bytes": 12},
    "posttraining.validation_items": 4,
    "text.learning_rates": [1e-3, 3e-3],
}

pytestmark = pytest.mark.slow


def run_study():
    Path("seeded.yaml").write_text(json.dumps(STUDY))
    recovery.run("seeded.yaml", out="seeded")
    return logged("seeded")


def run_repair():
    given = {"original": "inputs/base", "text": TEXTS, "budget_tokens": 2000}
    recovery.repair("transplant", "mended", overrides=REPAIR, **given)
    return logged("mended")


def logged(folder):
    """Each stage's tokens and loss at every step."""
    found = {}
    for name, place in json.loads(Path(folder, "study.json").read_text())["stages"].items():
        if (path := Path(folder, place, "metrics.jsonl")).is_file():
            rows = map(json.loads, path.read_text().splitlines())
            found[name] = [[row["tokens"], round(row.get("loss", 0), 6)] for row in rows]
    return found


def unpack(folder):
    with tarfile.open(CASES / "release-0.2.0.tar.xz") as packed:
        packed.extractall(folder, filter="data")


RUNS = {"study": run_study, "repair": run_repair}


@pytest.mark.parametrize("kind", RUNS)
def test_every_step_has_its_pinned_tokens_and_loss(kind, tmp_path, monkeypatch):
    unpack(tmp_path)
    monkeypatch.chdir(tmp_path)
    found, pinned = RUNS[kind](), json.loads(PINNED.read_text())[kind]
    assert found.keys() == pinned.keys()
    for name, steps in pinned.items():
        close = [[tokens, pytest.approx(loss, rel=1e-3, abs=1e-4)] for tokens, loss in steps]
        assert found[name] == close, name


if __name__ == "__main__":
    folder = sys.argv[1] if sys.argv[1:] else tempfile.mkdtemp()
    unpack(folder)
    os.chdir(folder)
    PINNED.write_text(json.dumps({kind: run() for kind, run in RUNS.items()}) + "\n")
