"""What the commands outside a study take from the user."""

import json

import pytest

import recovery
from tests.recovery import tiny

pytestmark = pytest.mark.slow

SMALLER = ["probe.shots=0", "probe.completion_bytes=36"]


@pytest.fixture
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("The quick brown fox.\n")
    (tmp_path / "b.txt").write_text("Zażółć gęślą jaźń.\nIle wynosi suma?\n")
    return [tiny.save_model(tmp_path / str(seed), layers=1, seed=seed) for seed in (0, 1)]


def test_every_text_is_audited(models, cli):
    outcome = cli("audit", *models, "--text=a.txt", "--text=b.txt", "--json")
    assert json.loads(outcome.out)["text"]["documents"] == 3
    arguments = (models[0], "--tokenizer", models[1], "--out=out", "--method=focus")
    assert "twice" in cli("transplant", *arguments, "--text=a.txt", "--text=b.txt").err


def test_diagnose_gives_the_gap_in_bits_per_byte(models):
    there, back = (
        recovery.diagnose(*pair, items=4, overrides=SMALLER, text="b.txt")["bits_per_byte"]["b.txt"]
        for pair in (models, models[::-1])
    )
    assert there["gap"] == -back["gap"] == there["swapped"] - there["original"] != 0


def test_a_probes_recipe_needs_no_base(models, tmp_path):
    (tmp_path / "my.yaml").write_text("problems: {formats: [symbolic]}\nprobe: {items: 4}")
    assert recovery.probe(models[0], "a.jsonl", recipe="my.yaml", overrides=SMALLER)["prompts"] == 4
    (tmp_path / "my.yaml").write_text("problem: {formats: [symbolic]}")
    with pytest.raises(recovery.InputError, match="problem is not a recipe key"):
        recovery.probe(models[0], "a.jsonl", recipe="my.yaml")
