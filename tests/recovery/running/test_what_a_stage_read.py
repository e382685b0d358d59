"""A result rests on what its manifest says, and a damaged folder has a way out."""

import errno
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import evals.report
import recovery
from recovery.recipe.loader import load_recipe
from recovery.running.index import Index
from recovery.running.runner import open_run
from recovery.scoring.probe import Probe
from tests.recovery import tiny
from tests.recovery.conftest import SMALL

pytestmark = pytest.mark.slow


def test_a_run_returns_its_own_report_while_another_takes_the_folder(copy, monkeypatch):
    other = Index(*open_run(load_recipe(SMALL, {"analysis.reference": 0.9}), copy.root))

    def take_the_folder():
        with other.held():
            other.publish()

    rival, report = threading.Thread(target=take_the_folder), evals.report.report

    def late(folder):
        rival.start()
        rival.join(1)
        return report(folder)

    monkeypatch.setattr(evals.report, "report", late)
    assert recovery.run(SMALL, out=copy.root)["reference"] == 0.4706
    rival.join()
    assert report(copy.root)["reference"] == 0.9


def test_a_model_that_is_replaced_during_a_stage_gives_no_result(tmp_path, monkeypatch):
    arms = {arm: tiny.save_model(tmp_path / arm, layers=1) for arm in ("subject", "comparator")}
    load = Probe.load

    def replaced_first(self, job):
        tiny.save_model(arms["subject"], layers=1, seed=5)
        return load(self, job)

    monkeypatch.setattr(Probe, "load", replaced_first)
    with pytest.raises(recovery.InputError, match="changed during the run"):
        recovery.run(
            SMALL, out=tmp_path / "run", overrides=["miniature=null"], only="probe.subject", **arms
        )
    (aside,) = tmp_path.glob("run/stages/probe.*")
    assert ".partial-" in aside.name and not (aside / "manifest.json").exists()


def test_weights_that_are_damaged_at_the_same_size_are_not_trained_on(copy):
    path = copy.stage("pretrain.subject") / "model/model.safetensors"
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    shutil.rmtree(copy.stage("sft.subject.0"))
    with pytest.raises(recovery.InputError, match=r"model\.safetensors is missing or changed"):
        recovery.run(SMALL, out=copy.root)


def test_json_lines_renamed_to_text_are_refused_though_their_stage_was_finished(copy, tmp_path):
    rows = (json.dumps({"text": f"Notatka {n} leży w szopie {n * 7}."}) for n in range(900))
    (tmp_path / "a.jsonl").write_text("\n".join(rows))

    def prepare(name):
        sources = {"polish": {"path": str(tmp_path / name), "share": 1}}
        recovery.run(SMALL, out=copy.root, overrides={"corpus.sources": sources}, only="corpus")

    prepare("a.jsonl")
    (tmp_path / "a.jsonl").rename(tmp_path / "a.txt")
    with pytest.raises(recovery.InputError, match=r"holds JSON Lines.*ending \.jsonl"):
        prepare("a.txt")


def test_the_record_names_a_change_of_the_transplant(copy):
    assert len(recovery.run(SMALL, out=copy.root)["record"]["entries"]) == 1
    record = recovery.run(SMALL, out=copy.root, overrides={"transplant.method": "mean"})["record"]
    changes = {one["key"]: one["to"] for one in record["entries"][1]["changes"]}
    assert changes == {"transplant.method": "mean"}


def test_completions_of_an_earlier_grader_are_graded_again(copy):
    folder, before = copy.stage("probe.subject"), recovery.report(copy.root)["before"]
    rows, manifest = (copy.read("probe.subject", n) for n in ("results.jsonl", "manifest.json"))
    row = next(one for one in rows if not one["correct"] and one["task"] == "addition")
    row |= {"completion": f" √{row['answer']}\n", "correct": True, "extracted": True}
    (folder / "results.jsonl").write_text("".join(json.dumps(one) + "\n" for one in rows))
    del manifest["grader"]
    (folder / "manifest.json").write_text(json.dumps(manifest))
    report = recovery.report(copy.root)
    assert report["before"]["subject_accuracy"] == before["subject_accuracy"]
    assert any("1 of the stored completions" in caution for caution in report["cautions"])


@pytest.mark.parametrize("name", ["study.json", "pins.json"])
@pytest.mark.parametrize("damage", ['{"format_ver', "[]"])
def test_the_advice_on_a_damaged_index_leads_out(copy, cli, name, damage):
    stages, report = set(copy.root.glob("stages/*")), (copy.root / "report.json").read_bytes()
    (copy.root / name).write_text(damage)
    outcome = cli("run", SMALL, "--out", copy.root)
    assert (outcome.code, name in outcome.err) == (2, True)
    assert "move it away" in outcome.err or "delete it" in outcome.err
    (copy.root / name).unlink()
    assert cli("run", SMALL, "--out", copy.root).code == 0
    assert set(copy.root.glob("stages/*")) == stages
    assert (copy.root / "report.json").read_bytes() == report


@pytest.mark.parametrize("kept", [None, 100, "lines"])
def test_the_advice_on_lost_results_leads_out(copy, cli, kept):
    path = copy.stage("probe.sft.subject.0") / "results.jsonl"
    whole = path.read_bytes()
    path.unlink()
    if kept:
        path.write_bytes(b"".join(whole.splitlines(True)[:5]) if kept == "lines" else whole[:kept])
    outcome = cli("run", SMALL, "--out", copy.root)
    assert (outcome.code, str(path) in outcome.err) == (2, True)
    assert "delete its stage's folder" in outcome.err
    shutil.rmtree(path.parent)
    recovery.run(SMALL, out=copy.root)
    assert path.read_bytes() == whole


@pytest.fixture
def unwritable(monkeypatch):
    """Modes do not bind root, so the calls that write fail instead."""

    def make(folder, code):
        def refusing(call, writes=lambda *_, **__: True):
            def checked(path, *more, **options):
                is_inside = not isinstance(path, int) and Path(path).is_relative_to(folder)
                if is_inside and writes(*more, **options):
                    raise OSError(code, os.strerror(code), str(path))
                return call(path, *more, **options)

            return checked

        is_writing = lambda mode="r", *_, **__: mode not in ("r", "rb")  # noqa: E731
        monkeypatch.setattr(Path, "open", refusing(Path.open, is_writing))
        monkeypatch.setattr(os, "open", refusing(os.open, lambda flags, *_: flags & os.O_CREAT))
        if code == errno.EROFS:
            monkeypatch.setattr(Path, "unlink", refusing(Path.unlink))

    return make


@pytest.mark.parametrize("code", [errno.EROFS, errno.ENOSPC])
def test_a_disk_that_takes_nothing_gets_a_message(copy, cli, unwritable, code, tmp_path):
    report = (copy.root / "report.json").read_bytes()
    unwritable(copy.root, code)
    for command in (("run", SMALL, "--out", copy.root), ("copy", "h51", "--out", copy.root / "a")):
        outcome = cli(*command)
        assert (outcome.code, os.strerror(code) in outcome.err) == (2, True)
    assert cli("report", copy.root, "--bundle", tmp_path / "bundle").code == 0
    assert (tmp_path / "bundle/report.json").read_bytes() == report


@pytest.mark.parametrize("closed", ["at the start", "by its reader"])
def test_a_closed_standard_error_does_not_end_the_study(copy, closed):
    shutil.rmtree(copy.stage("prompts.probe"))
    reader, writer = os.pipe()
    os.close(reader)
    how = {"stderr": writer} if closed == "by its reader" else {"preexec_fn": lambda: os.close(2)}
    command = [sys.executable, "-m", "recovery", "run", SMALL, "--out", copy.root, "--json"]
    ran = subprocess.run(command, stdout=subprocess.PIPE, **how)
    os.close(writer)
    assert (ran.returncode, "verdict" in json.loads(ran.stdout)) == (0, True)


def test_weights_are_as_readable_as_other_files(small):
    modes = {path.stat().st_mode for path in small.root.rglob("*.safetensors")}
    assert modes == {(small.root / "study.json").stat().st_mode}


def test_a_users_study_does_not_speak_of_h51_and_its_card_has_every_caution(copy, tmp_path, cli):
    recovery.run(SMALL, out=copy.root, overrides={"note": "Our swap."})
    recovery.export(copy.root, tmp_path / "model", method="sft")
    report, card = recovery.report(copy.root), (tmp_path / "model/README.md").read_text()
    printed = cli("report", copy.root).out + cli("plan", SMALL, "--out", copy.root).out
    assert "H51" not in (copy.root / "report.html").read_text() + card + printed
    for name, method in report["methods"].items():
        own = " ".join(one for one in report["cautions"] if name.upper() in one)
        assert all(g in own for g, found in method["guards"].items() if found["status"] != "passed")
    assert "more bits per byte than the comparator" in card
    recovery.run(SMALL, out=copy.root, overrides={"name": "h51"})
    assert "reconstruction of those behind H51" in (copy.root / "report.md").read_text()
