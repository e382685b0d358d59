"""Training and testing the encodings, alone and as a study's exploratory methods."""

import json
import random
import shutil
import signal
import threading
from copy import deepcopy
from unittest.mock import Mock, patch

import pytest
import torch

import recovery
from data_gen.base.leases import lease
from recovery import InputError, numbers
from recovery.compute import stops
from recovery.compute.progress import Display
from recovery.numbers import folders, grpo
from recovery.numbers.experiment import SHELF, load_experiment
from recovery.numbers.results import held_out
from recovery.numbers.settings import Reinforcement
from recovery.numbers.trainer import EncodingTraining, Trainer
from recovery.recipe.loader import shipped_recipes
from tests.recovery.conftest import SMALL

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
    trainer = Trainer(EncodingTraining.of(load_experiment("calculator-published"), "calculator"))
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


def as_release_0_2_left_it(root, name):
    """It had no manifests, and kept the checkpoint on top of the encoding's own folder."""
    (root / name).mkdir()
    (root / f"{name}.partial/work/checkpoint.pt").rename(root / name / "checkpoint.pt")
    shutil.rmtree(root / f"{name}.partial")
    (root / "digits/manifest.json").unlink()


@pytest.mark.parametrize(("name", "is_old"), [("abacus", True), ("bittokens", False)])
def test_a_stopped_training_resumes_to_the_unbroken_result(name, is_old, tmp_path, monkeypatch):
    changes = {
        "encodings": ["digits", name],
        "tasks": {
            "names": ["multiplication", "addition"],
            "significant_digits": 1,
            "decades": [0, 2],
        },
    }
    changes |= {"training.curriculum": True, "backbone.loops": 2, "backbone.progressive": True}
    whole, part, heard, update = tmp_path / "whole", tmp_path / "part", [], Display.update

    def train(out, **more):
        return numbers.train("addition", out=out, overrides=TINY | changes | more)

    def stop_once(display, stage, *tokens):
        heard.append(stage)
        if stage == name and heard.count(name) == 1:
            stops.ask(signal.SIGTERM)
        return update(display, stage, *tokens)

    unbroken = train(whole)
    monkeypatch.setattr(Display, "update", stop_once)
    with pytest.raises(stops.Stopped):
        train(part)
    if is_old:
        as_release_0_2_left_it(part, name)
    with pytest.raises(InputError, match="another `seed`"):
        train(part, seed=1)
    assert train(part)["results"] == unbroken["results"]
    assert heard == ["digits"] * 4 + [name] * 4
    weights = (folders.load(out / name / "model").state_dict() for out in (whole, part))
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert {path.name for path in (part / name).iterdir()} == {
        *("model", "training.json", "results.jsonl", "manifest.json")
    }


def test_a_job_that_waited_for_the_folder_does_not_take_models_of_other_settings(tmp_path):
    overrides, out = TINY | {"encodings": ["digits"]}, tmp_path / "out"
    numbers.train("addition", out=tmp_path / "other", overrides=overrides | {"seed": 1})
    out.mkdir()
    is_held, has_waited = threading.Event(), threading.Event()

    def other_job():
        with lease(out / "numbers.yaml.lock"):
            is_held.set()
            has_waited.wait(60)
            shutil.copytree(tmp_path / "other", out, dirs_exist_ok=True)

    (thread := threading.Thread(target=other_job)).start()
    is_held.wait(60)
    with (
        patch.object(Display, "say", lambda *_: has_waited.set()),
        pytest.raises(InputError, match="another `seed`"),
    ):
        numbers.train("addition", out=out, overrides=overrides)
    thread.join()
    assert load_experiment(out / "numbers.yaml").seed == 1


def train_products(out, **changes):
    small = {"training.steps": 4, "training.problems_per_step": 4, "evaluation.problems": 60}
    return numbers.train(
        "bit-products", out=out, overrides={"backbone": TINY["backbone"]} | small | changes
    )


def test_products_of_bits_are_also_scored_on_their_odd_operands_alone(tmp_path):
    train_products(tmp_path)
    rows = [json.loads(line) for line in (tmp_path / "bittokens" / "results.jsonl").open()]
    every, odd = (
        [row["prompt"] for row in rows if row["test"] == title]
        for title in ("8 bits", "8 bits, odd operands")
    )
    assert odd and odd == [one for one in every if all(int(n) % 2 for n in one.split()[::2])]
    page = (tmp_path / "comparison.md").read_text()
    assert "Only the tables of odd operands" in page and "curriculum" not in page


def test_a_model_that_may_know_their_twins_gets_no_table_of_odd_operands(tmp_path):
    def titles(found):
        return [row["test"] for row in found["results"]]

    decimal = {"tasks": {"names": ["multiplication"], "digits": [3]}}
    assert titles(train_products(tmp_path / "decimal", **decimal)) == ["held out", "8 bits"]
    assert len(titles(train_products(tmp_path / "old"))) == 4
    # Release 0.2.0 trained on the twins, and wrote no such key.
    facts = json.loads((path := tmp_path / "old/bittokens/training.json").read_text())
    del facts["left_out_twins"]
    path.write_text(json.dumps(facts))
    assert titles(numbers.evaluate(tmp_path / "old")) == ["held out", "8 bits"]


@pytest.mark.parametrize(
    ("recipe", "changes", "share"),
    [
        ("calculator", {"training": {"mix": {"division": 7}}}, 0.7),
        ("addition", {"tasks.names": ["addition", "division"], "training.mix.division": 3}, 0.75),
    ],
)
def test_the_mix_sets_each_tasks_share_of_training(recipe, changes, share):
    loaded, rng = load_experiment(recipe, changes), random.Random(0)
    trainer = Trainer(EncodingTraining.of(loaded, loaded.encodings[0]))
    prompts = [trainer._draw_problem(rng)[0] for _ in range(1000)]
    assert sum("/" in prompt for prompt in prompts) / 1000 == pytest.approx(share, abs=0.04)


@pytest.mark.parametrize(
    ("recipe", "message"),
    [("calculator", "names mean, which is not"), ("bit-products", "give no mix")],
)
def test_a_mix_that_would_have_no_effect_is_refused(recipe, message):
    with pytest.raises(InputError, match=message):
        load_experiment(recipe, {"training.mix.mean": 2})


def test_weight_decay_shrinks_the_layers_matrices_and_nothing_else():
    def after_one_update(decay):
        loaded = load_experiment("addition", TINY | {"training.weight_decay": decay})
        trainer = Trainer(EncodingTraining.of(loaded, "digits"), say=lambda _: None)
        start = deepcopy(trainer.model.state_dict())
        trainer._update(1)
        return start, trainer.model.state_dict()

    (start, plain), (_, decayed) = after_one_update(0), after_one_update(0.5)
    for name, weight in start.items():
        shrinkage = 0.01 * 0.5 if ".layers." in name and weight.ndim == 2 else 0
        torch.testing.assert_close(decayed[name], plain[name] - shrinkage * weight)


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
    overrides = TINY | {
        "training.steps": 1,
        "evaluation": {"problems": 2, "validation_problems": 2},
        "grpo": {"steps": 1, "problems_per_step": 1, "group_size": 2},
    }
    numbers.train("calculator", out=folder, overrides=overrides)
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
    plan = Reinforcement(steps=2, learning_rate=1e-3)
    kept = grpo.reinforce(model, plan, [], seed=0, micro_batch_tokens=8192)["kept"]
    assert kept == (scores[1] > scores[0])
    after = model.costs(rows)[1].diff().item()
    assert after > before if kept else after == before


def test_a_study_reports_every_exploratory_method_outside_its_verdict(copy, tmp_path):
    methods = ["scratchpad", "place_role", "xval", "fone", "bittokens"]
    run = copy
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
        patched.setattr(Trainer, "_update", Mock(side_effect=torch.OutOfMemoryError))
        numbers.train("addition", out=tmp_path, overrides=overrides)
    smaller = {"training.micro_batch_tokens": 64, "training.precision": "bf16"}
    found = numbers.train("addition", out=tmp_path, overrides=overrides | smaller)
    assert found["training"]["digits"]["steps"] == 4
