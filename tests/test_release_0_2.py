"""Folders that release 0.2.0 stored, in format 1. The archive is never made again.

Each folder lies beside its recipe, and `inputs/` holds the text and models that they read.
`printed/` has the JSON that each command gave. Weights that no test reads are deleted.

- `study` has variants, a graft, a benchmark and recovery pretraining, at that release's defaults.
- `tuned` is in bf16, and sets the keys that have since become the only behaviour.
- `adapters` has LoRA in bf16, rounded to the nearest.
- In `stopped`, the subject is pretrained and the comparator has a checkpoint at step 60 of 80.

It also holds a repair, an extension, a transplant and four number experiments.
"""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

import recovery
from evals.run_folder import reader, upgrade
from recovery.numbers import folders
from recovery.numbers.experiment import load_experiment
from recovery.recipe.loader import load_recipe
from recovery.running.index import Index
from recovery.running.runner import open_run
from recovery.scoring.probe import Probe
from tests.recovery.training_kit import training_passes
from tests.stored import assert_kept, assert_prints_as_before, stage_files, stages_made, stored

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def archive(cases, tmp_path, monkeypatch):
    with tarfile.open(cases / "release-0.2.0.tar.xz") as packed:
        packed.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def unfinished(folder, recipe=None):
    planned = recovery.plan(recipe or f"{folder}/recipe.yaml", out=folder)
    assert planned["errors"] == []
    return planned, {stage["name"] for stage in planned["stages"] if not stage["finished"]}


def test_with_the_stored_grades_each_command_prints_the_figures_that_it_did(cli, monkeypatch):
    monkeypatch.setattr(reader.FinishedStage, "regraded", {})
    assert_prints_as_before(cli)


def test_todays_grader_only_takes_back_grades_of_gibberish_and_the_report_says_so():
    run = reader.read_run_folder(Path("study"))
    changed = {
        (name, stage.rows().row(index)["completion"]): new
        for name, stage in run.stages.items()
        if name.startswith("probe.")
        for index, new in stage.regraded.items()
    }
    assert {name for name, _ in changed} == {f"probe.fone.subject.{n}@random" for n in (0, 1)}
    assert all(any(map(str.isalpha, text)) for _, text in changed)
    assert not any(new.extracted for new in changed.values())
    old, new = stored("study/report.json"), recovery.report("study")
    assert_kept({key: one for key, one in old.items() if key != "variants"}, new)
    assert any("grader" in caution for caution in new["cautions"])


@pytest.mark.parametrize("folder", ["study", "tuned", "adapters", "stopped", "repair"])
def test_an_upgraded_index_holds_the_recipe_that_its_upgraded_file_gives(folder):
    def given(values):
        return {key: one for key, one in values.items() if one is not None and key != "compute"}

    recipe = load_recipe(f"{folder}/recipe.yaml").model_dump(mode="json")
    assert given(reader.read_index(Path(folder)).recipe) == given(recipe)


def test_only_what_would_differ_runs_again_for_both_arms_as_the_plan_says():
    before, (planned, due) = stage_files("tuned"), unfinished("tuned")
    assert {"groups.grpo.subject", "groups.grpo.comparator"} <= set(planned["reruns"])
    assert any("groups.grpo" in warning for warning in planned["warnings"])
    record = Path("tuned/analysis.jsonl").read_bytes()
    recovery.run("tuned/recipe.yaml", out="tuned")
    made = stages_made("tuned", before)
    assert set(planned["reruns"]) <= made <= due
    trained = {name for name in made if name.startswith(("pretrain", "sft", "grpo", "text", "pl"))}
    assert trained == {"grpo.subject.0", "grpo.comparator.0"}
    assert before.items() <= stage_files("tuned").items()
    assert Path("tuned/analysis.jsonl").read_bytes() == record
    assert unfinished("tuned")[1] == set()


def test_a_benchmark_is_screened_out_of_the_same_text_so_no_pretraining_repeats():
    before, (planned, _) = stage_files("study"), unfinished("study")
    assert "pretrain.subject" in planned["possible_reruns"]
    recovery.run("study/recipe.yaml", out="study", only=["corpus", "pretrain"])
    made = stages_made("study", before)
    assert "corpus" in made
    assert not [name for name in made if name.startswith(("pretrain", "base", "transplant"))]
    assert before.items() <= stage_files("study").items()
    planned, due = unfinished("study")
    assert not [name for name in due if name.startswith(("sft.", "sweep.sft", "pretrain"))]
    assert {"schedule.grpo.0", "schedule.fone.0"} <= set(planned["reruns"])


def test_adapters_that_were_stored_merged_in_bf16_are_trained_again():
    planned, _ = unfinished("adapters")
    again = {*planned["reruns"], *planned["possible_reruns"]}
    assert {"sft.subject.0", "sft.comparator.0"} <= again


@pytest.mark.parametrize("recipe", ["stopped/recipe.yaml", "stopped.yaml"])
def test_a_stopped_study_goes_on_from_its_checkpoint_with_the_other_arms_settings(recipe):
    before = stage_files("stopped")
    with training_passes() as passes:
        recovery.run(recipe, out="stopped", only="pretrain")
    assert stages_made("stopped", before) == {"pretrain.comparator"}
    assert len(passes) == 20
    assert not any(name.startswith("pretrain") for name in unfinished("stopped", recipe)[1])


def test_a_repair_keeps_its_trained_phases_and_its_model():
    before, model = stage_files("repair"), Path("repair/model/model.safetensors").read_bytes()
    recovery.run("repair/recipe.yaml", out="repair")
    assert all(name.startswith("schedule.") for name in stages_made("repair", before))
    assert Path("repair/model/model.safetensors").read_bytes() == model


def test_a_stored_extension_can_be_transplanted_and_a_stored_transplant_made_again():
    recovery.transplant("inputs/base", "extension", "extended")
    assert (
        stored("extended/config.json")["vocab_size"]
        > stored("inputs/base/config.json")["vocab_size"]
    )
    recovery.transplant("inputs/base", "inputs/tokenizer", "again")
    for name in ("model.safetensors", "tokenizer.json", "transplant.json"):
        assert Path("again", name).read_bytes() == Path("transplant", name).read_bytes()


@pytest.mark.parametrize(
    ("folder", "grammar"), [("calculator", "plain"), ("calculator-split", "split")]
)
def test_a_calculator_keeps_the_grammar_that_it_was_trained_on(folder, grammar):
    assert folders.describe(Path(folder, "calculator/model")).settings.grammar == grammar
    assert load_experiment(f"{folder}/numbers.yaml").encoding.grammar == grammar
    shutil.copyfile(f"{folder}/numbers.yaml", "copied.yaml")
    assert load_experiment("copied.yaml").encoding.grammar == "split"


def test_a_raised_version_finds_no_stored_stage(monkeypatch):
    assert "probe.subject" not in unfinished("tuned")[1]
    monkeypatch.setattr(Probe, "version", Probe.version + 1)
    assert "probe.subject" in unfinished("tuned")[0]["reruns"]


def test_a_stored_variant_loses_the_removed_keys_at_any_depth():
    variants = {
        "only": {"exploratory.graft": "beside"},
        "swept": {"grpo.sweep.rollout_limit": ["own"], "exploratory.learning_rate": 1e-3},
        "whole": {"grpo.sweep": {"rollout_end": ["probe"], "shots": [1, 2]}},
    }
    upgraded = upgrade.recipe_file(Path("study/recipe.yaml"), {"variants": variants})
    assert upgraded["variants"] == {
        "swept": {"exploratory.learning_rates": 1e-3},
        "whole": {"grpo.sweep": {"shots": [1, 2]}},
    }


def test_a_chain_that_is_added_to_a_stored_recipe_is_kept():
    cures = {"warm": {"sft": 1, "grpo": 1}}
    assert upgrade.recipe_file(Path("study/recipe.yaml"), {"cures": cures})["cures"] == cures


def test_only_the_pretraining_that_was_stored_keeps_its_epsilon():
    def epsilon(*overrides):
        study, _ = open_run(load_recipe("stopped.yaml", overrides), "stopped")
        return study.recipe.pretraining.table_epsilon

    assert (epsilon(), epsilon("pretraining.steps=81")) == (1e-8, None)


def test_a_stored_transplant_that_lost_its_bos_is_neither_trained_on_nor_shipped():
    path = Path(
        "tuned", stored("tuned/study.json")["stages"]["transplant"], "model/transplant.json"
    )
    path.write_text(json.dumps(stored(path) | {"warnings": ["The model was trained with BOS."]}))
    assert "is faulty" in recovery.plan("tuned/recipe.yaml", out="tuned")["errors"][0]
    with pytest.raises(recovery.InputError, match="is faulty"):
        recovery.export("tuned", "shipped")


def test_a_transplants_warning_reaches_the_card():
    path = Path(
        "tuned", stored("tuned/study.json")["stages"]["transplant"], "model/transplant.json"
    )
    path.write_text(json.dumps(stored(path) | {"warnings": ["Some markup changes spaces."]}))
    assert "Some markup changes spaces." in recovery.export("tuned", "shipped")["warnings"]
    assert "Some markup changes spaces." in Path("shipped/README.md").read_text()
    study, outputs = open_run(load_recipe("tuned/recipe.yaml"), "tuned")
    Index(study, outputs).publish()
    assert stored("tuned/study.json")["warnings"] == ["Some markup changes spaces."]
