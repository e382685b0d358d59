import errno
import json
import os
import shutil
import socket
import subprocess
import sys
import time

import pytest
from filelock import SoftFileLease

import recovery
from data_gen.base import leases
from data_gen.corpus.shards import read_held_out, read_steps
from recovery.stages import unfinished
from tests.recovery import tiny
from tests.recovery.conftest import SMALL, Finished

pytestmark = pytest.mark.slow


def snapshot(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def stage_folders(run):
    return {path.name for path in (run.root / "stages").iterdir()}


def new_stages(run, *overrides, **options):
    before = stage_folders(run)
    recovery.run(SMALL, out=run.root, overrides=overrides, **options)
    assert before <= stage_folders(run)
    return {name.rsplit("-", 1)[0] for name in stage_folders(run) - before}


def output_hashes(run):
    names = json.loads((run.root / "study.json").read_text())["stages"]
    return {name: run.read(name, "manifest.json")["output_hash"] for name in names}


def test_the_report_gives_the_accuracies_of_the_result_files(small):
    report = json.loads((small.root / "report.json").read_text())
    for arm in ("subject", "comparator"):
        cells = {f"probe.{arm}": report["before"]}
        cells |= {f"probe.{m}.{arm}.0": report["methods"][m]["after"] for m in ("sft", "grpo")}
        for stage, found in cells.items():
            rows = small.read(stage, "results.jsonl")
            assert found[f"{arm}_accuracy"] == pytest.approx(sum(r["correct"] for r in rows) / 36)
    assert "no evidence on H51" in (small.root / "report.md").read_text()


def test_no_probe_or_validation_problem_was_trained_on(small):
    asked = [small.read(f"prompts.{split}", "prompts.jsonl") for split in ("probe", "validation")]
    held_out = {name for rows in asked for row in rows for name in (row["problem"], *row["shots"])}
    for stage in ("sft.subject.0", "grpo.comparator.0", "sweep.sft.subject.0.01"):
        trained = set(small.read(stage, "problems.json"))
        assert len(trained) > 20
        assert not trained & held_out


def test_both_arms_train_at_the_rate_with_the_best_mean_validation_accuracy(small):
    def score(rate):
        names = [f"validate.sft.{arm}.{rate}" for arm in ("subject", "comparator")]
        return round(sum(small.read(name, "scores.json")["accuracy"] for name in names), 9), -rate

    for arm in ("subject", "comparator"):
        assert small.read(f"sft.{arm}.0", "training.json")["learning_rate"] == max(
            0.001, 0.01, key=score
        )
    assert small.read("rate.sft", "rate.json")["tokens"] > 4 * 3000


def test_a_second_run_repeats_no_stage_and_loads_no_torch(copy):
    before = snapshot(copy.root / "stages")
    code = "import recovery, sys; recovery.run(sys.argv[1], out=sys.argv[2])"
    code += "; print('torch' in sys.modules)"
    ran = subprocess.run(
        [sys.executable, "-c", code, SMALL, copy.root], capture_output=True, text=True
    )
    assert ran.stdout == "False\n", ran.stderr
    assert snapshot(copy.root / "stages") == before
    assert not (copy.root / "earlier").exists()


def test_the_same_seed_in_a_new_folder_gives_the_same_files(small, tmp_path, cli):
    outcome = cli("run", SMALL, "--out", tmp_path, "--json")
    assert output_hashes(Finished(tmp_path)) == output_hashes(small)
    report = json.loads((small.root / "report.json").read_text())
    assert json.loads(outcome.out)["methods"] == report["methods"]


def test_a_changed_setting_reruns_only_what_depends_on_it_and_keeps_the_old(copy):
    old_report = (copy.root / "report.json").read_bytes()
    again = new_stages(copy, "grpo.learning_rates=2e-3")
    assert {"grpo.subject.0", "grpo.comparator.0", "probe.grpo.subject.0"} <= again
    assert all(name.startswith(("grpo.", "probe.grpo.")) for name in again)
    assert (copy.root / "earlier" / "1" / "report.json").read_bytes() == old_report
    assert "grpo.learning_rates" in (copy.root / "report.json").read_text()
    assert not new_stages(copy)


def test_hardware_and_analysis_settings_rerun_nothing(copy):
    assert not new_stages(copy, "compute.micro_batch_tokens=99", "analysis.reference=0.3")


def test_a_file_counts_by_its_contents_and_not_its_path(copy, tmp_path):
    lines = "".join(json.dumps({"text": f"Zdanie numer {n} o żółwiu."}) + "\n" for n in range(2000))
    for name in ("a.jsonl", "b.jsonl"):
        (tmp_path / name).write_text(lines)

    def rerun(name):
        return new_stages(copy, f"corpus.sources.polish.path={tmp_path / name}", only="corpus")

    assert rerun("a.jsonl") == {"corpus"}
    assert rerun("b.jsonl") == set()
    (tmp_path / "b.jsonl").write_text(lines.replace("numer", "nr"))
    assert rerun("b.jsonl") == {"corpus"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["probe.itemz=3"], "unknown key probe.itemz"),
        (["miniature=null", "base=./no/such/model", "tokenizer=./neither"], "no/such/model"),
        (["corpus.sources.polish.path={tmp}/empty.jsonl"], "`polish`"),
        (["corpus.sources.polish.path={tmp}/short.txt"], "too few for its 1,440 tokens"),
        (["posttraining.budget_tokens=100"], "below one sft step"),
        (["probe.items=3000"], "operand range is too small"),
        (["pretraining.sequence_length=9999"], "sequence_length takes 9,999 tokens"),
        (["problems.formats=symbolic", "sft.stem_share=0.5"], "STEM wordings"),
        (["compute.accelerate_config=zero9", "seed=1"], "zero2, zero3"),
    ],
)
def test_bad_input_gets_one_message_and_touches_nothing(copy, tmp_path, cli, overrides, message):
    (tmp_path / "empty.jsonl").touch()
    (tmp_path / "short.txt").write_text("One line.")
    before = snapshot(copy.root)
    sets = [f"--set={override.format(tmp=tmp_path)}" for override in overrides]
    for command, out in (("run", copy.root), ("run", tmp_path / "new"), ("plan", copy.root)):
        outcome = cli(command, SMALL, "--out", out, *sets)
        assert outcome.code == 2
        assert message in outcome.err
        assert outcome.err.count("error:") == 1
    assert snapshot(copy.root) == before
    assert not (tmp_path / "new").exists()


def test_a_corpus_that_runs_out_leaves_the_earlier_report_in_place(copy, tmp_path, cli):
    (tmp_path / "short.txt").write_text("".join(f"Zdanie {n}.\n" for n in range(150)))
    kept = {name: (copy.root / name).read_bytes() for name in ("study.json", "report.json")}
    outcome = cli(
        "run", SMALL, "--out", copy.root, f"--set=corpus.sources.polish.path={tmp_path}/short.txt"
    )
    assert outcome.code == 2
    assert "polish" in outcome.err
    assert kept == {name: (copy.root / name).read_bytes() for name in kept}


def test_a_folder_of_the_users_own_files_is_not_overwritten(tmp_path, cli):
    (tmp_path / "report.md").write_text("mine")
    assert cli("run", SMALL, "--out", tmp_path).code == 2
    assert cli("run", SMALL, "--out", tmp_path / "report.md" / "below").code == 2
    assert snapshot(tmp_path) == {tmp_path / "report.md": b"mine"}


def test_only_prepares_what_a_stage_needs_but_trains_nothing_unasked(tmp_path, cli):
    assert cli("run", SMALL, "--out", tmp_path, "--only", "tokenize.subject").code == 0
    states = {
        s["name"]: s["state"] for s in json.loads(cli("status", tmp_path, "--json").out)["stages"]
    }
    assert {n for n in states if states[n] == "finished"} == {
        "tokenizers",
        "corpus",
        "tokenize.subject",
    }
    assert (states["base"], states["pretrain.subject"]) == ("ready", "waiting")
    assert "needs base" in cli("run", SMALL, "--out", tmp_path, "--only", "pretrain").err
    assert "matches no stage" in cli("run", SMALL, "--out", tmp_path, "--only", "sfx").err
    assert cli("report", tmp_path).code == 2


def test_a_damaged_input_is_refused(copy):
    (copy.stage("pretrain.subject") / "model" / "model.safetensors").write_bytes(b"torn")
    with pytest.raises(recovery.InputError, match=r"model\.safetensors is missing or changed"):
        new_stages(copy, "grpo.learning_rates=2e-3")


def test_existing_checkpoints_are_used_as_they_are(small, tmp_path):
    arms = {arm: small.stage(f"pretrain.{arm}") / "model" for arm in ("subject", "comparator")}
    overrides = {"miniature": None, "posttraining.methods": "grpo", "posttraining.checkpoints": 0}
    report = recovery.run(SMALL, out=tmp_path, overrides=overrides, **arms)
    found = output_hashes(Finished(tmp_path))
    assert not {"base", "transplant", "pretrain.subject"} & set(found)
    results = [r.read("probe.grpo.subject.0", "results.jsonl") for r in (Finished(tmp_path), small)]
    assert results[0] == results[1]
    assert list(report["methods"]) == ["grpo"]


def test_a_model_and_tokenizer_from_folders_with_rescue(tmp_path):
    tiny.save_model(tmp_path / "base", "llama", padding=5)
    tiny.save_tokenizer(tmp_path / "new", "unigram", tiny.POLISH)
    overrides = {
        "miniature": None,
        "base": tmp_path / "base",
        "tokenizer": tmp_path / "new",
        "probe": {"items": 4, "shots": 0, "completion_bytes": 12},
        "posttraining": {"methods": "sft", "budget_tokens": 1000, "seeds": 1},
        "sft": {"shots": 0, "problems_per_step": 4},
        "rescue": {"steps": 2, "sources": {"math": {"generated": "worksheets", "share": 1}}},
    }
    report = recovery.run(SMALL, out=tmp_path / "run", overrides=overrides)
    run = Finished(tmp_path / "run")
    assert run.read("corpus.with_math", "corpus.json")["sources"]["math"][
        "tokens"
    ] == pytest.approx(360, abs=3)
    assert "math" not in run.read("corpus.without_math", "corpus.json")["sources"]
    assert run.read("rescue.with_math.subject", "training.json")["base_tokens"] == 1200
    assert report["rescue"] is not None


def test_a_stage_waits_for_a_live_lock_and_takes_over_a_stale_one(copy, monkeypatch):
    folder = copy.stage("prompts.validation")
    shutil.rmtree(folder)
    monkeypatch.setattr(leases, "LEASE_SECONDS", 1.0)
    # The lock of a job on another node, whose heartbeat has stopped.
    with SoftFileLease(unfinished.lock_file(folder), lease_duration=1.0):
        claim = unfinished.lock_file(folder).read_text()
    unfinished.lock_file(folder).write_text(claim.replace(socket.gethostname(), "node17"))
    assert "node17" in unfinished.lock_file(folder).read_text()
    started = time.monotonic()
    recovery.run(SMALL, out=copy.root, only="prompts.validation")
    # It cannot have taken the lock before the lease ran out.
    assert time.monotonic() - started >= 1
    assert (folder / "manifest.json").is_file()
    assert not unfinished.lock_file(folder).exists()


def test_a_full_disk_is_named_and_the_run_resumes(small, copy, cli, monkeypatch):
    shutil.rmtree(copy.stage("probe.base"))

    def fill(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("evals.probe.write_results", fill)
        outcome = cli("run", SMALL, "--out", copy.root)
    assert outcome.code == 1
    assert "probe.base: the disk is full" in outcome.err
    assert [s["name"] for s in recovery.status(copy.root)["stages"] if s["state"] == "failed"] == [
        "probe.base"
    ]
    assert cli("run", SMALL, "--out", copy.root).code == 0
    assert output_hashes(copy) == output_hashes(small)


def test_plan_foretells_the_run_and_writes_nothing(small, tmp_path, cli):
    outcome = cli("plan", SMALL, "--out", tmp_path / "run", "--json")
    plan = json.loads(outcome.out)
    stages = {stage["name"]: stage for stage in plan["stages"]}
    assert list(stages) == list(output_hashes(small))
    assert (stages["pretrain.comparator"]["steps"], stages["pretrain.comparator"]["tokens"]) == (
        3,
        1800,
    )
    for name in ("sft.subject.0", "grpo.subject.0"):
        assert stages[name]["steps"] == pytest.approx(
            small.read(name, "training.json")["steps"], abs=2
        )
    weights = (small.stage("base") / "model" / "model.safetensors").stat().st_size
    assert 4 * plan["parameters"] == pytest.approx(weights, rel=0.02)
    assert "never supported or refuted" in plan["warnings"][0]
    assert not (tmp_path / "run").exists()
    assert recovery.plan(SMALL, out=small.root)["seconds"] == 0
    assert "underpowered" in cli("plan", SMALL, "--set=posttraining.seeds=3").out


def test_plan_prints_what_it_can_offline(tmp_path):
    ran = subprocess.run(
        [sys.executable, "-m", "recovery", "plan", "h51"],
        env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "COLUMNS": "120"},
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr
    assert "500,170,752" in ran.stdout
    assert "Not checked: The model Qwen/Qwen2.5-1.5B" in ran.stdout


def test_the_probe_command_repeats_the_studys_probe(small, tmp_path, cli):
    model, out = small.stage("sft.subject.0") / "model", tmp_path / "wyniki" / "a b.jsonl"
    outcome = cli("probe", model, "--out", out, "--recipe", SMALL, "--json")
    assert out.read_bytes() == (small.stage("probe.sft.subject.0") / "results.jsonl").read_bytes()
    assert json.loads(outcome.out)["prompts"] == 36
    assert cli("probe", model, "--out", out, "--items", 4).code == 0
    assert len(out.read_text().splitlines()) == 12
    assert cli("compare", "--before", out, out).code == 0
    assert cli("probe", tmp_path / "none", "--out", out).code == 2
    assert len(out.read_text().splitlines()) == 12


def test_help_loads_nothing_heavy():
    code = "import recovery.cli, sys; print({'torch', 'numpy', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_recovery_pretraining_never_reads_the_text_that_it_is_scored_on(tmp_path):
    rescue = {"steps": 8, "sources": {"math": {"generated": "worksheets", "share": 1}}}
    recovery.run(SMALL, out=tmp_path, overrides={"rescue": rescue}, only="corpus")
    run = Finished(tmp_path)
    scored = {text for texts in read_held_out(run.stage("corpus")).values() for text in texts}
    for name in ("corpus", "corpus.without_math", "corpus.with_math"):
        read = {piece.text for step in read_steps(run.stage(name)) for piece in step}
        assert len(read) > len(scored) > 4
        assert scored.isdisjoint(read)


def test_a_new_note_makes_no_other_study(copy):
    assert not new_stages(copy, "note=Mended", "name=renamed")
    assert not (copy.root / "earlier").exists()
    assert json.loads((copy.root / "report.json").read_text())["note"] == "Mended"
