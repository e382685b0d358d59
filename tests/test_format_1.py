"""Folders that the first release stored. The archive is never made again.

It holds `study` (from `recovery run study.yaml`), `numbers` (`recovery numbers train numbers.yaml`)
and `calculator`, with their recipes, and `printed/`, the JSON that each command gave for them.
To keep it small, the weights that no test reads are deleted, as a user may do.
"""

import json
from pathlib import Path

import pytest

import recovery
from evals.arms import ARMS
from recovery.numbers import folders
from tests.stored import assert_kept, assert_prints_as_before, stage_files, stages_made, stored

pytestmark = pytest.mark.usefixtures("format_1")


def test_the_report_of_the_folder_and_of_its_bundle_has_the_stored_findings():
    old = stored("study/report.json")
    found = recovery.report("study", bundle="bundle")
    assert_kept(old, found)
    assert recovery.report("bundle") == found


@pytest.mark.parametrize("recipe", ["study.yaml", "study/recipe.yaml"])
def test_the_stored_arms_stay_finished(recipe):
    stages = {one["name"]: one["finished"] for one in recovery.plan(recipe, out="study")["stages"]}
    assert all(stages[f"{kind}.{arm}"] for kind in ("pretrain", "probe") for arm in ARMS)
    # Only the stored recipe asks for the optimiser that SFT ran with.
    assert stages["sft.subject.0"] == (recipe == "study/recipe.yaml")


def test_running_the_stored_recipe_adds_only_what_would_now_differ():
    before, old = stage_files("study"), Path("study/report.json").read_bytes()
    planned = recovery.plan("study/recipe.yaml", out="study")
    found = recovery.run("study/recipe.yaml", out="study")
    made = stages_made("study", before)
    due = {one["name"] for one in planned["stages"] if not one["finished"]}
    assert set(planned["reruns"]) <= made <= due
    # The first release recorded fewer settings, and recording the others is no change.
    assert not any(entry["changes"] for entry in found["record"]["entries"])
    assert not any("analysis changed" in caution for caution in found["cautions"])
    trained = {name.partition(".")[0] for name in made}
    assert trained == {"corpus", "tokenize", "rescue", "schedule", "grpo", "fone", "probe"}
    assert before.items() <= stage_files("study").items()
    assert Path("study/earlier/1/report.json").read_bytes() == old
    assert_kept(json.loads(old)["methods"]["sft"]["after"], found["methods"]["sft"]["after"])


def test_plan_and_copy_keep_their_keys():
    """Their values depend on the machine, so the archive does not hold them."""
    found = recovery.plan("study.yaml", out="study")
    assert found.keys() >= {
        *("name", "precision", "engine", "accelerate_config", "parameters", "stages", "power"),
        *("memory_bytes", "disk_bytes", "free_disk_bytes", "seconds", "time_assumption"),
        *("warnings", "errors", "unchecked"),
    }
    sizes = {"steps", "tokens", "memory_bytes", "disk_bytes", "seconds"}
    assert found["stages"][0].keys() >= {"name", "finished", *sizes}
    assert recovery.copy("demo", "my.yaml").keys() >= {"name", "path"}


def test_another_seed_trains_from_the_stored_arms():
    before, more = stage_files("study"), {"posttraining.seeds": 3}
    recovery.run("study/recipe.yaml", out="study", overrides=more, only="sft")
    assert stages_made("study", before) == {"schedule.sft.2", "sft.subject.2", "sft.comparator.2"}


def test_the_exported_model_writes_what_it_wrote_in_the_study():
    chosen = recovery.export("study", "model")
    assert_kept(stored("printed/export.json"), chosen)
    recovery.probe("model", "again.jsonl", recipe="study.yaml")
    stage = stored("study/study.json")["stages"][
        f"probe.{chosen['method']}.subject.{chosen['seed']}"
    ]
    old, new = (
        [json.loads(line) for line in path.read_text().splitlines()]
        for path in (Path("study", stage, "results.jsonl"), Path("again.jsonl"))
    )
    assert_kept(old, new)
    assert [(row["prompt"], row["completion"]) for row in new] == [
        (row["prompt"], row["completion"]) for row in old
    ]


def test_an_exploratory_model_writes_what_it_wrote_in_the_study():
    stages = stored("study/study.json")["stages"]
    model = folders.load(Path("study", stages["fone.subject.0"], "model"))
    results = Path("study", stages["probe.fone.subject.0"], "results.jsonl")
    rows = [json.loads(line) for line in results.read_text().splitlines()]
    written = model.answers([row["prompt"] for row in rows], 16)
    assert [text for text, _ in written] == [row["completion"] for row in rows]


def test_each_command_still_prints_the_keys_and_figures_that_it_did(cli):
    assert_prints_as_before(cli)


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("study/study.json", "status study"),
        ("study/study.json", "report study"),
        ("study/pins.json", "run study.yaml --out study"),
        ("study/stages/transplant-*/manifest.json", "run study.yaml --out study"),
        ("study/stages/transplant-*/manifest.json", "report study"),
        ("study/analysis.jsonl", "report study"),
        ("numbers/comparison.json", "numbers eval numbers"),
        ("numbers/comparison.json", "numbers train numbers.yaml --out numbers"),
        ("calculator/calculator/model/encoding.json", "numbers solve calculator 1+1"),
    ],
)
def test_a_file_of_a_later_release_is_refused_and_left_alone(cli, file, command):
    (path,) = Path().glob(file)
    later = json.dumps(stored(path) | {"format_version": 1000})
    path.write_text(later)
    outcome = cli(*command.split())
    assert (outcome.code, "Upgrade tokenizer-recovery" in outcome.err) == (2, True)
    assert path.read_text() == later
