"""Stages side by side, from several jobs, and workers whose job dies."""

import json
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

import recovery
from recovery.running import runner
from recovery.running.index import Index
from recovery.running.launcher import Launcher
from tests.recovery.conftest import SMALL

pytestmark = pytest.mark.slow


@contextmanager
def job(root, only="wait"):
    program = Path(__file__).with_name("waiting_study.py")
    options = ["--out", root, "--only", only, "--set", "compute.processes=2"]
    with subprocess.Popen([sys.executable, program, "run", SMALL, *options]) as process:
        try:
            yield process
        finally:
            process.kill()


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def workers(root):
    return [int(path.name.split(".")[2]) for path in root.glob("*.pid")]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_two_jobs_in_one_folder_keep_all_their_slots_working(tmp_path):
    with job(tmp_path) as first:
        eventually(lambda: len(workers(tmp_path)) == 2)
        with job(tmp_path) as second:
            eventually(lambda: len(workers(tmp_path)) == 4)
            (tmp_path / "go").touch()
            assert (first.wait(120), second.wait(120)) == (0, 0)
    assert len(workers(tmp_path)) == len(list(tmp_path.glob("stages/*/manifest.json"))) == 4


def test_workers_stop_when_their_job_is_killed_and_the_next_job_takes_over(tmp_path):
    with job(tmp_path):
        eventually(lambda: len(workers(tmp_path)) == 2)
    eventually(lambda: all(map(is_gone, workers(tmp_path))))
    (tmp_path / "go").touch()
    with job(tmp_path) as again:
        assert again.wait(120) == 0
    assert len(list(tmp_path.glob("stages/*/manifest.json"))) == 4


def test_a_worker_stays_for_further_stages_and_gives_each_its_log(tmp_path):
    (tmp_path / "go").touch()
    with job(tmp_path) as only:
        assert only.wait(120) == 0
    assert (len(workers(tmp_path)), len(set(workers(tmp_path)))) == (4, 2)
    assert all(map(is_gone, workers(tmp_path)))
    logs = sorted((tmp_path / "logs").iterdir())
    said = [re.findall(r"this is (\S+)", log.read_text()) for log in logs]
    assert said == [[f"wait.{number}"] for number in range(4)]


def test_a_stage_that_fails_in_a_worker_that_stayed_ends_the_job(tmp_path, capfd):
    (tmp_path / "go").touch()
    (tmp_path / "wait.3.fails").touch()
    with job(tmp_path) as only:
        assert only.wait(120) != 0
    assert "wait.3: as it was told to" in capfd.readouterr().err
    assert all(map(is_gone, workers(tmp_path)))


def test_long_schedules_are_made_side_by_side_and_alike_before_anything_else_starts(
    copy, monkeypatch
):
    schedules = ("schedule.sft.0", "schedule.grpo.0")
    before = [copy.read(name, "manifest.json")["outputs"] for name in schedules]
    for name in (*schedules, "probe.subject"):
        shutil.rmtree(copy.stage(name))
    monkeypatch.setattr("recovery.cures.scheduling._LONG_SCHEDULE_TOKENS", 1)
    monkeypatch.setattr("recovery.running.launcher.cores", lambda: 2)
    launchers, beside, enter, start = [], {}, Launcher.__enter__, Index.note_start

    def note_start(index, stage):
        beside[stage.name] = [*launchers[0].workers, *launchers[0].waiting]
        start(index, stage)

    monkeypatch.setattr(Launcher, "__enter__", lambda self: launchers.append(self) or enter(self))
    monkeypatch.setattr(Index, "note_start", note_start)
    recovery.run(SMALL, out=copy.root)
    assert launchers[0].launched == set(schedules)
    assert beside == {schedules[0]: [], schedules[1]: [schedules[0]], "probe.subject": []}
    assert [copy.read(name, "manifest.json")["outputs"] for name in schedules] == before


def test_preparing_leaves_the_engine_to_the_machine_that_trains(tmp_path, monkeypatch):
    options = {"out": tmp_path, "overrides": ["compute.engine=auto"]}
    recovery.run(SMALL, only="prompts", **options)
    assert "engine" not in json.loads((tmp_path / "pins.json").read_text())["choices"]
    monkeypatch.setattr(runner, "available_engine", lambda: "vllm")
    assert recovery.plan(SMALL, **options)["engine"] == "vllm"
    options["overrides"] += ["compute.precision=bf16", "posttraining.lora={}"]
    assert recovery.plan(SMALL, **options)["engine"] == "transformers"
