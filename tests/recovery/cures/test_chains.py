"""Named chains of steps, compared beside a study's single methods."""

import json
import shutil
import signal

import pytest

import recovery
from recovery.compute import devices, stops
from recovery.compute.progress import Display
from recovery.cures.schedule import Schedule
from recovery.graphs import build_graph
from recovery.models.adapted import beneath
from recovery.recipe.loader import load_recipe
from recovery.stages.stage import Job, Output
from recovery.training.models import load_trainable
from recovery.training.settings import Compute, Lora
from tests.recovery.conftest import SMALL, Finished
from tests.recovery.training_kit import ARMS, fit, stored_weights, training_run, weight_distance

CHAINS = {
    "cures": {
        "warm": {"sft": 0.4, "grpo": 0.6},
        "read": {"frequencies": 1, "text": 1, "sft": 1},
    },
    "frequencies": {"sample_tokens": 300, "counted_bytes": "10k"},
    "text.step_tokens": 512,
    "posttraining.methods": ["sft", "warm", "read"],
    "posttraining.passage_bytes": 100,
}


def copy_of(run, folder):
    return Finished(shutil.copytree(run.root, folder / "run"))


@pytest.fixture(scope="module")
def chained(small, tmp_path_factory):
    run = copy_of(small, tmp_path_factory.mktemp("chained"))
    return run, recovery.run(SMALL, out=run.root, overrides=CHAINS)


def assert_holds_weights_of(exported, model):
    """An exported Qwen2 is a Llama, which has more biases."""
    shipped = stored_weights(exported)
    assert all(shipped[name].equal(weight) for name, weight in stored_weights(model).items())


def tokens(run, stage):
    return run.read(stage, "training.json")["tokens"]


def test_only_a_matched_chain_is_in_the_verdict_and_its_steps_do_not_run_alone(chained):
    _, report = chained
    declared = {name: one["declared"] for name, one in report["methods"].items()}
    assert declared == {"sft": True, "warm": True, "read": False}
    assert [one["faults"] for one in report["methods"].values()] == [[], [], []]
    assert len(report["contrasts"]) == 3
    assert (
        len([one for one in report["cautions"] if "only the subject had frequencies" in one]) == 1
    )
    assert report["record"]["unrecorded_changes"] == []


def test_the_steps_share_one_budget_and_the_report_adds_them_up(chained):
    run, report = chained
    steps = {name: report["spending"][name]["steps"] for name in ("warm", "read")}
    budgets = {name: [one["budget_tokens"] for one in steps[name].values()] for name in steps}
    assert budgets == {"warm": [2400, 3600], "read": [300, 2850, 2850]}
    for name, own in steps.items():
        spent = report["spending"][name]["runs"][0]["tokens"]
        for arm in ARMS:
            trained = [step for step in own if (step, arm) != ("frequencies", "comparator")]
            assert spent[arm] == sum(tokens(run, f"{name}.{step}.{arm}.0") for step in trained)
        assert 4000 < max(spent.values()) <= 6000
        assert all(one["most_tokens"] <= one["budget_tokens"] for one in own.values())


def test_each_step_and_its_sweep_go_on_from_the_step_before():
    stages = build_graph(load_recipe(SMALL, CHAINS | {"posttraining.seeds": 2})).stages
    starts = {
        "warm.sft.subject.1": "pretrain.subject",
        "warm.grpo.subject.1": "warm.sft.subject.1",
        "read.text.subject.0": "read.frequencies.subject.0",
        "read.text.comparator.0": "pretrain.comparator",
        "read.sft.comparator.1": "read.text.comparator.1",
        "sweep.read.sft.subject.0.01": "read.text.subject.0",
        "probe.warm.comparator.1": "warm.grpo.comparator.1",
    }
    for name, start in starts.items():
        assert stages[name].inputs["model"] == Output(start, "model"), name


def test_a_later_step_draws_other_problems_than_the_one_before(chained):
    run, _ = chained
    first, later = (
        [one.problems[-1] for one in Schedule.load(run.stage(f"schedule.{name}.0")).examples[:8]]
        for name in ("warm.sft", "read.sft")
    )
    assert first != later


def test_the_curve_runs_through_the_end_of_each_step(chained):
    run, report = chained
    warmed, rewarded = (tokens(run, f"warm.{step}.subject.0") for step in ("sft", "grpo"))
    first, middle, last = (point["tokens"] for point in report["curves"]["warm"])
    assert first == warmed < middle < last == warmed + rewarded
    assert len(report["curves"]["read"]) == 3


def test_a_probe_problem_in_an_earlier_step_makes_the_chain_invalid(chained, tmp_path):
    run = copy_of(chained[0], tmp_path)
    asked = run.read("probe.subject", "results.jsonl")[0]["problem"]
    (run.stage("warm.sft.subject.0") / "problems.json").write_text(json.dumps([asked]))
    assert recovery.report(run.root)["methods"]["warm"]["faults"]


def test_a_chain_is_bundled_and_exported_with_all_its_steps(chained, tmp_path):
    run, report = chained
    recovery.report(run.root, bundle=tmp_path / "bundle")
    assert recovery.report(tmp_path / "bundle") == report
    recovery.export(run.root, tmp_path / "model", method="read")
    assert_holds_weights_of(tmp_path / "model", run.stage("read.sft.subject.0") / "model")
    assert (tmp_path / "model/README.md").read_text().count("| Post-training: ") == 3


def test_a_chain_that_is_stopped_within_a_step_resumes_to_the_same_model(
    chained, tmp_path, monkeypatch
):
    run, name, update = copy_of(chained[0], tmp_path), "warm.grpo.subject.0", Display.update
    shutil.rmtree(run.stage(name))

    def stop_midway(self, stage, done, total):
        if stage == name and done > total / 3:
            stops.ask(signal.SIGTERM)
        return update(self, stage, done, total)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Display, "update", stop_midway)
        recovery.run(SMALL, out=run.root, overrides=CHAINS, only=name)
    recovery.run(SMALL, out=run.root, overrides=CHAINS, only=name)
    assert weight_distance(*(one.stage(name) / "model" for one in (run, chained[0]))) == 0


@pytest.mark.parametrize("keep", ["all", "needed"])
def test_the_adapters_of_a_chain_outlast_the_removal_of_weights(small, tmp_path, keep):
    run = copy_of(small, tmp_path)
    overrides = {
        "cures": {"both": {"text": 1, "sft": 1}},
        "posttraining": {"methods": "both", "lora": {"rank": 2}, "seeds": 1, "budget_tokens": 1500},
        "sft.learning_rates": 1e-2,
        "compute.keep_weights": keep,
    }
    recovery.run(SMALL, out=run.root, overrides=overrides)
    last, first = (run.stage(f"both.{step}.subject.0") / "model" for step in ("sft", "text"))
    if keep == "all":
        # A second study leaves those two stages unused, and `trim` must keep them all the same.
        recovery.run(SMALL, out=run.root, overrides=overrides | {"text.learning_rates": 1e-3})
    recovery.trim(run.root)
    assert beneath(last) == first.resolve()
    recovery.export(run.root, tmp_path / "model")
    assert_holds_weights_of(tmp_path / "model", run.stage("both.sft.subject.0") / "model")
    assert weight_distance(first, last) > 0


def test_a_step_on_full_weights_goes_on_from_an_adapter_and_a_notation_may_come_last(
    small, tmp_path
):
    run = copy_of(small, tmp_path)
    overrides = {
        "cures": {"odd": {"sft": 2, "frequencies": 1}, "grafted": {"sft": 1, "fone": 1}},
        "exploratory": {"methods": "fone", "problems_per_step": 2, "shots": 0},
        "frequencies.counted_bytes": "10k",
        "posttraining": {"methods": "odd", "lora": {}, "seeds": 1, "budget_tokens": 1500},
        "posttraining.checkpoints": 1,
        "sft.learning_rates": 1e-2,
    }
    report = recovery.run(SMALL, out=run.root, overrides=overrides)
    assert (list(report["methods"]), report["plain_methods"]) == (["odd", "grafted"], ["odd"])
    assert report["spending"]["odd"]["runs"][0]["tokens"]["comparator"] == tokens(
        run, "odd.sft.comparator.0"
    )
    assert (run.stage("odd.frequencies.subject.0") / "model/model.safetensors").is_file()


def test_a_chain_that_is_not_listed_is_outside_the_verdict():
    recipe = load_recipe(SMALL, {"cures.warm": {"sft": 1, "grpo": 1}})
    assert (list(recipe.all_cures), recipe.judged_cures) == (
        ["sft", "grpo", "warm"],
        ["sft", "grpo"],
    )


def test_extends_replaces_a_chain_whole_and_can_take_one_out(tmp_path):
    cures = {"a": {"sft": 1, "grpo": 1}, "b": {"sft": 1}, "c": {"sft": 1}}
    (tmp_path / "parent.yaml").write_text(json.dumps({"extends": "demo", "cures": cures}))
    child = {"extends": "parent.yaml", "cures": {"a": {"text": 1, "sft": 2}, "b": None}}
    (tmp_path / "child.yaml").write_text(json.dumps(child))
    found = load_recipe(tmp_path / "child.yaml").cures
    assert {name: list(one.items()) for name, one in found.items()} == {
        "a": [("text", 1), ("sft", 2)],
        "c": [("sft", 1)],
    }


@pytest.mark.parametrize("change", [{"cures.x.text": 0}, {"cures.x": {"grpo": 1, "sft": 1}}])
def test_a_step_that_a_variant_takes_out_of_a_chain_does_not_run_alone(change):
    overrides = {"cures.x": {"text": 1, "sft": 1}, "variants": {"v": change}}
    stages = build_graph(load_recipe(SMALL, overrides)).stages
    assert "x.sft.subject.0@v" in stages and not [n for n in stages if n.startswith("text.")]


def test_a_swept_sample_has_the_size_that_was_chosen(small, tmp_path):
    section = {"sweep": {"sample_tokens": [100, 400]}, "counted_bytes": 1000}
    stage = build_graph(load_recipe(SMALL, {"frequencies": section})).stages[
        "schedule.frequencies.0"
    ]
    inputs = {
        key: small.stage(one.stage) / one.part for key, one in stage.inputs.items() if key != "rate"
    }
    for size in (100, 400):
        choice = {"learning_rate": 0, "settings": {"sample_tokens": size}}
        (rate := tmp_path / "rate.json").write_text(json.dumps(choice))
        stage.run(Job("", inputs | {"rate": rate}, tmp_path, tmp_path, Compute(), print))
        assert Schedule.load(tmp_path).budget_tokens == size


def test_in_bf16_no_step_merges_the_adapter_that_it_starts_from(small, tmp_path, monkeypatch):
    overrides = {"cures.x": {"text": 1, "sft": 1}, "posttraining.lora": {}}
    overrides["compute"] = {"precision": "bf16", "processes": 2, "posttraining_processes": 2}
    errors = recovery.plan(SMALL, out=tmp_path / "plan", overrides=overrides)["errors"]
    assert any("x.sft.subject.0 starts from an adapter" in error for error in errors)
    fit(small, "sft", tmp_path / "first", lora=Lora(rank=2))
    monkeypatch.setattr(devices, "has_bf16_products", lambda: True)
    plain = {"plain_paths": ["supervised"]}
    run = training_run(tmp_path / "first/model", tmp_path, plain, lora=Lora(), precision="bf16")
    with pytest.raises(recovery.InputError, match="would have to merge"):
        load_trainable(run, "supervised")


def test_a_step_without_an_optimiser_has_no_checkpoints():
    graph = build_graph(load_recipe(SMALL, {"frequencies": {}}))
    assert [one.role for one in graph.models if one.method == "frequencies"] == ["after"]


def test_a_variant_may_change_a_chain_or_the_wordings():
    variants = {"more": {"cures.warm.sft": 0.6}, "other": {"posttraining.wordings": "training"}}
    graph = build_graph(load_recipe(SMALL, CHAINS | {"variants": variants}))
    entries = {name: one.method_entries for name, one in graph.index().variants.items()}
    assert [step.budget_tokens for step in entries["more"]["warm"].steps] == [3000, 3000]
    assert (entries["more"]["sft"].wordings, entries["other"]["sft"].wordings) == (
        "probe",
        "training",
    )
    assert "sft.subject.0@other" in graph.stages and "sft.subject.0@more" not in graph.stages


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"cures": {"a": {"magic": 1}}}, "cures.a lists 'magic'"),
        ({"cures": {"a": {"magic": 0, "sft": 1}}}, "cures.a lists 'magic'"),
        ({"cures": {"a": {"sft": 0}}}, "no step a share"),
        ({"cures": {"a": {"sft": -1, "grpo": 2}}}, "cures.a.sft is -1"),
        ({"cures": {"a": {"sft": True}}}, "not true or false"),
        ({"cures": {"a": ["sft", "grpo"]}}, "cures.a is"),
        ({"cures": {"sft": {"sft": 1}}}, "name is taken"),
        ({"cures": {"probe": {"sft": 1}}}, "name is taken"),
        ({"cures": {"with_math": {"sft": 1}}}, "name is taken"),
        ({"cures": {"a": {"fone": 1, "sft": 1}}, "exploratory.methods": "fone"}, "put it last"),
        (
            {"cures": {"a": {"sft": 1, "rows": 1}}, "posttraining.lora": {}}
            | {"compute.precision": "bf16"},
            "round away",
        ),
    ],
)
def test_a_chain_that_cannot_work_is_refused(overrides, message):
    with pytest.raises(recovery.InputError, match=message):
        load_recipe(SMALL, overrides)
