"""Training and testing the encodings, alone and as a study's exploratory methods."""

import json
import random
import shutil
import signal
from unittest.mock import Mock

import pytest
import torch

import recovery
from data_gen.numbers.tasks import TaskSettings
from recovery import InputError, numbers
from recovery.compute import stops
from recovery.numbers import folders, grpo
from recovery.numbers.curriculum import Curriculum
from recovery.numbers.experiment import SHELF, load_experiment
from recovery.numbers.results import held_out
from recovery.numbers.trainer import Trainer
from recovery.recipe.loader import shipped_recipes
from tests.recovery.conftest import SMALL, Finished

pytestmark = pytest.mark.slow

TINY = {
    "backbone": {"width": 32, "layers": 1, "heads": 2},
    "training": {"steps": 4, "problems_per_step": 4},
    "evaluation": {"problems": 8, "validation_problems": 4},
}


@pytest.mark.parametrize("name", shipped_recipes(SHELF))
def test_a_shipped_recipe_has_the_problems_that_it_asks_for(name):
    recipe = load_experiment(name)
    count = min(recipe.evaluation.problems, 1000)
    assert len(held_out(None if recipe.is_calculator else recipe.tasks, "probe", count)) == count


def test_the_published_calculator_has_the_published_size():
    trainer = Trainer(load_experiment("calculator-published"), "calculator", print)
    assert sum(weight.numel() for weight in trainer.model.parameters()) == 1_596_160


def test_every_encoding_lowers_its_loss_and_is_compared_on_the_same_problems(tmp_path, cli):
    overrides = TINY | {
        "tasks": {"names": ["min_max"], "digits": [2], "longest_list": 2},
        "encoding": {"offsets": 1, "unit": 50, "places": [2, 0]},
        "training": {"steps": 60, "problems_per_step": 16},
        "evaluation.problems": 40,
    }
    found = numbers.train("addition", out=tmp_path, overrides=overrides)
    rows = {row["encoding"]: row for row in found["results"]}
    results = {
        name: [json.loads(line) for line in (tmp_path / name / "results.jsonl").open()]
        for name in rows
    }
    assert len(rows) == 7
    # An untrained model writes nothing that can be read.
    assert all(one["given"] for name in ("xval", "fone") for one in results[name])
    for name, row in rows.items():
        first, *_, last = found["training"][name]["validation"]
        assert last["loss"] < 0.75 * first["loss"], name
        assert [one["prompt"] for one in results[name]] == [
            one["prompt"] for one in results["digits"]
        ]
        assert row["accuracy"]["estimate"] == sum(one["correct"] for one in results[name]) / 40
    gain = rows["fone"]["accuracy"]["estimate"] - rows["digits"]["accuracy"]["estimate"]
    assert rows["fone"]["accuracy_gain"]["estimate"] == pytest.approx(gain)
    assert (rows["digits"]["tokens"], rows["bittokens"]["tokens"]) == (18, 15)
    assert "| min_max | bittokens |" in (tmp_path / "comparison.md").read_text()
    assert json.loads(cli("numbers", "eval", tmp_path, "--json").out) == found
    longer = cli("numbers", "eval", tmp_path, "--set", "evaluation.tests.longer={digits: [3]}")
    assert "longer" in longer.out
    with pytest.raises(InputError, match="another `training`"):
        numbers.train("addition", out=tmp_path, overrides=overrides | {"training.steps": 61})
    assert cli("numbers", "solve", tmp_path / "fone" / "model", "1+1").code == 2


@pytest.mark.parametrize("name", ["abacus", "bittokens"])
def test_a_stopped_training_resumes_to_the_unbroken_result(name, tmp_path):
    changes = {
        "tasks": {
            "names": ["multiplication", "addition"],
            "significant_digits": 1,
            "decades": [0, 2],
        }
    }
    changes |= {"training.curriculum": True, "backbone.loops": 2, "backbone.progressive": True}
    recipe = load_experiment("addition", TINY | changes)
    whole, resumed = (Trainer(recipe, name, print) for _ in range(2))
    whole.train(tmp_path / "whole.pt", lambda *_: None)
    with stops.handled(), pytest.raises(stops.Stopped):
        Trainer(recipe, name, print).train(
            tmp_path / "part.pt", lambda *_: stops.ask(signal.SIGTERM)
        )
    resumed.train(tmp_path / "part.pt", lambda *_: None)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)
    assert resumed.facts["tokens"] == whole.facts["tokens"]


def test_the_curriculum_opens_levels_on_success_and_favours_weak_tasks():
    curriculum, rng = (
        Curriculum(TaskSettings(names=("multiplication", "division"))),
        random.Random(0),
    )
    curriculum.review(lambda asked: 0.95 if asked[0].task == "multiplication" else 0.2, 0.1, rng)
    assert curriculum.open_levels == {"multiplication": 18, "division": 16}
    assert curriculum.shares["division"] == pytest.approx(0.75, abs=0.01)
    curriculum.review(lambda asked: 0.2, 0.5, rng)
    assert curriculum.open_levels == {}


def test_only_a_users_file_is_named_as_arithmark(tmp_path):
    row = {"ctx": "59 + 45 =", "endings": [" 104", " 10", " 105", " 94"], "label": 0}
    (tmp_path / "arithmark.jsonl").write_text(json.dumps(row) + "\n")
    out = tmp_path / "run"
    numbers.train("expressions", out=out, overrides=TINY)
    assert "generated four-choice test" in (out / "comparison.md").read_text()
    assert "arithmark" not in (out / "comparison.md").read_text().lower()
    found = numbers.evaluate(
        out, overrides={"evaluation.choices_file": tmp_path / "arithmark.jsonl"}
    )
    own = [one for one in found["results"] if one["test"] == "arithmark.jsonl, all items"]
    # With no end to score, 10 is likelier than 104 wherever it is written from the left.
    assert (own[0]["encoding"], own[0]["problems"], own[0]["accuracy"]["estimate"]) == (
        "digits",
        1,
        0,
    )


@pytest.fixture(scope="module")
def calculator(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calculator")
    numbers.train(
        "calculator",
        out=folder,
        overrides=TINY | {"training.steps": 2, "evaluation.validation_problems": 2},
    )
    return folder


def test_solve_gives_the_models_own_answer_and_its_first_wrong_step(calculator, cli):
    found = json.loads(cli("numbers", "solve", calculator, "-842/37", "--json").out)
    assert (found["expected"], found["correct"]) == ("-22.757", False)
    assert found["first_wrong_step"]["number"] <= 3
    assert cli("numbers", "solve", calculator, "1000/3").code == 2


@pytest.mark.parametrize("scores", [(0.5, 0.6), (0.5, 0.5)])
def test_grpo_favours_right_rollouts_and_stays_only_if_validation_improves(
    calculator, monkeypatch, scores
):
    model = folders.load(calculator / "calculator" / "model")
    good, bad = (model.encoding.row("5/0=", trace) for trace in ("<nan>", "<div>"))
    monkeypatch.setattr(
        model, "write", lambda *_, **__: [r.tokens[r.context :] for r in (good, bad)]
    )
    rows, advantages = grpo.rollouts(model, ["5/0="], 2)
    assert (rows, advantages) == ([good, bad], pytest.approx([0.5**0.5, -(0.5**0.5)]))
    monkeypatch.setattr(grpo, "rollouts", lambda *_: (rows, advantages))
    left = iter(scores)
    monkeypatch.setattr(grpo, "score_calculations", lambda *_: [{"correct": next(left)}])
    before = model.costs(rows)[1].diff().item()
    recipe = load_experiment("calculator", {"grpo": {"steps": 2, "learning_rate": 1e-3}})
    kept = grpo.reinforce(model, recipe, [])["kept"]
    assert kept == (scores[1] > scores[0])
    after = model.costs(rows)[1].diff().item()
    assert after > before if kept else after == before


def test_a_study_reports_every_exploratory_method_outside_its_verdict(small, tmp_path):
    methods = ["scratchpad", "place_role", "xval", "fone", "bittokens"]
    run = Finished(shutil.copytree(small.root, tmp_path / "run"))
    plain = json.loads((run.root / "report.json").read_text())
    overrides = {
        "exploratory": {
            "methods": methods,
            "learning_rates": 1e-2,
            "problems_per_step": 4,
            "shots": 1,
        }
    }
    assert recovery.plan(SMALL, out=run.root, overrides=overrides)["seconds"] > 0
    report = recovery.run(SMALL, out=run.root, overrides=overrides)
    assert [report[key] for key in ("verdict", "headline")] == [plain["verdict"], plain["headline"]]
    for name in methods:
        found = report["methods"][name]
        assert (found["declared"], found["faults"]) == (False, [])
        assert found["guards"]["likelihood"]["status"] == "not_checked"
        assert found["after"]["subject_extraction_rate"] > 0, name
        spent = [run.read(f"{name}.{arm}.0", "training.json") for arm in ("subject", "comparator")]
        assert spent[0]["steps"] == spent[1]["steps"]
        assert 5000 < max(one["tokens"] for one in spent) <= 6000
    assert "fone (exploratory)" in (run.root / "report.md").read_text()
    exported = recovery.export(run.root, tmp_path / "model")
    assert {one["method"] for one in exported["candidates"]} == {"sft", "grpo"}


def test_settings_may_change_while_nothing_is_trained(tmp_path, monkeypatch):
    overrides = TINY | {"encodings": ["digits"]}
    with (
        monkeypatch.context() as patched,
        pytest.raises(recovery.StageFailed, match="Lower training"),
    ):
        patched.setattr(Trainer, "_step", Mock(side_effect=torch.OutOfMemoryError))
        numbers.train("addition", out=tmp_path, overrides=overrides)
    smaller = {"training.micro_batch_tokens": 64, "training.precision": "bf16"}
    found = numbers.train("addition", out=tmp_path, overrides=overrides | smaller)
    assert found["training"]["digits"]["steps"] == 4
