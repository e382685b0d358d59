"""Folders that the first release stored. The archive is never made again.

It holds `study` (from `recovery run study.yaml`), `numbers` (`recovery numbers train numbers.yaml`)
and `calculator`, with their recipes, and `printed/`, the JSON that each command gave for them.
To keep it small, the weights that no test reads are deleted, as a user may do.
"""

import json
import re
from pathlib import Path

import pytest

import recovery
from recovery.numbers import folders

pytestmark = pytest.mark.usefixtures("format_1")


def assert_kept(old, new, place="$"):
    """Every key and figure is still there. Sentences may be reworded, and keys added."""
    if re.search(r"_splitting\[\d+\]\.(choice_deficit\.)?ci$", place) and None not in old:
        # These parts have items of unequal size, whose intervals were too narrow.
        assert new[0] <= old[0] + 1e-9 and new[1] >= old[1] - 1e-9, place
    elif place.endswith("guards.damage.status") and (old, new) == ("fired", "passed"):
        # It fired for any low share. `fone`, whose share is high, must keep its caution.
        assert ".fone." not in place
    elif isinstance(old, dict):
        for key, value in old.items():
            assert key in new, f"{place}.{key} is gone"
            assert_kept(value, new[key], f"{place}.{key}")
    elif isinstance(old, list) and not any(isinstance(one, str) and " " in one for one in old):
        assert len(new) == len(old), place
        for index, (one, other) in enumerate(zip(old, new, strict=True)):
            assert_kept(one, other, f"{place}[{index}]")
    elif isinstance(old, list) or (isinstance(old, str) and " " in old):
        assert type(new) is type(old), place
    else:
        assert new == (pytest.approx(old, rel=1e-3, abs=1e-4) if type(old) is float else old), place


def stored(name):
    return json.loads(Path(name).read_text())


def stage_files():
    return {path: path.read_bytes() for path in Path("study/stages").rglob("*") if path.is_file()}


def test_the_report_of_the_folder_and_of_its_bundle_has_the_stored_findings():
    old = stored("study/report.json")
    found = recovery.report("study", bundle="bundle")
    assert_kept(old, found)
    # Cautions on guards and on bits per byte have been added since.
    added = [one for one in found["cautions"] if one not in old["cautions"]]
    assert set(old["cautions"]) <= set(found["cautions"])
    assert all("guard" in one.lower() or "bits per byte" in one for one in added)
    assert recovery.report("bundle") == found


def test_running_the_study_again_finds_it_finished_and_unchanged():
    before, record = stage_files(), Path("study/analysis.jsonl").read_bytes()
    for recipe in ("study.yaml", "study/recipe.yaml"):
        assert all(stage["finished"] for stage in recovery.plan(recipe, out="study")["stages"])
        recovery.run(recipe, out="study")
    assert stage_files() == before
    assert Path("study/analysis.jsonl").read_bytes() == record
    assert not Path("study/earlier").exists()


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
    before = stage_files()
    found = recovery.run("study.yaml", out="study", overrides={"posttraining.seeds": 3})
    assert [len(method["runs"]) for method in found["methods"].values()] == [3, 3, 3]
    new = {path.parts[2].rpartition("-")[0] for path in stage_files().keys() - before.keys()}
    assert all(name.removesuffix(".checkpoint1").endswith(".2") for name in new)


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
    for line in Path("printed/commands.txt").read_text().splitlines():
        name, *arguments = line.split()
        outcome = cli(*arguments, "--json")
        assert outcome.code == 0, outcome.err
        assert_kept(stored(f"printed/{name}.json"), json.loads(outcome.out), name)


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
