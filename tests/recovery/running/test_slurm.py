"""The SLURM script's own logic, with stand-ins for the cluster's commands."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from recovery.recipe.shipped import RECIPES

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="SLURM runs on Linux"),
]

STAGES = [{"name": "pretrain.a", "finished": True}, {"name": "rescue.b", "finished": False}]
PLAN = json.dumps({"stages": STAGES, "accelerate_config": "my zero3.yaml"})
COMMANDS = {
    "scontrol": 'if [ "$1" = show ]; then echo n1; echo n2; else echo "scontrol $*" >> calls; fi',
    "srun": 'shift; SLURM_NODEID=1 exec "$@"',
    "python": f'exec "{sys.executable}" "$@"',
    "recovery": f"""if [ "$1" = plan ]; then echo '{PLAN}'; else echo "recovery $*" >> calls; fi""",
}


def submit(folder, accelerate):
    (folder / "my run").mkdir()
    for name, body in (
        COMMANDS | {"accelerate": f'echo "accelerate $*" >> calls; {accelerate}'}
    ).items():
        (folder / name).write_text(f"#!/bin/bash\n{body}\n")
        (folder / name).chmod(0o755)
    slurm = {"JOB_NUM_NODES": "2", "GPUS_ON_NODE": "8", "JOB_NODELIST": "n[1-2]", "JOB_ID": "7"}
    environment = os.environ | {f"SLURM_{key}": value for key, value in slurm.items()}
    environment["PATH"] = f"{folder}:{os.environ['PATH']}"
    script = ["bash", RECIPES / "slurm" / "study.sbatch", "h51", "my run", "--set", "seed=1"]
    return subprocess.Popen(script, cwd=folder, env=environment)


def calls(folder):
    return (folder / "calls").read_text().splitlines() if (folder / "calls").exists() else []


def test_it_prepares_pretrains_on_all_nodes_and_finishes(tmp_path):
    assert submit(tmp_path, "true").wait(60) == 0
    prepare, pretrain, rest = calls(tmp_path)
    assert prepare == f"{rest} --only prepare"
    assert rest == "recovery run h51 --out my run --set seed=1"
    for flag in ("machine_rank 1", "num_machines 2", "num_processes 16", "main_process_ip n1"):
        assert f"--{flag} " in pretrain
    assert "my zero3.yaml" in pretrain
    assert pretrain.endswith(f"-m {rest} --only rescue.b")


def test_a_failure_ends_the_job_without_a_requeue(tmp_path):
    assert submit(tmp_path, "exit 3").wait(60) == 3
    assert len(calls(tmp_path)) == 2


@pytest.mark.parametrize(
    ("number", "status", "after"),
    [(signal.SIGUSR1, 0, ["scontrol requeue 7"]), (signal.SIGTERM, 143, [])],
)
def test_a_signal_stops_the_ranks_and_only_a_warning_requeues(tmp_path, number, status, after):
    wait = 'for _ in $(seq 600); do [ -e "my run/stop" ] && break; sleep 0.05; done'
    # As a run does when it starts.
    ranks = f'{wait}; rm "my run/stop"; {wait}'
    job = submit(tmp_path, f"{ranks}; sleep 0.2; echo saved >> calls; exit 1")
    while len(calls(tmp_path)) < 2:
        assert job.poll() is None
        time.sleep(0.02)
    job.send_signal(number)
    assert job.wait(25) == status
    assert calls(tmp_path)[2:] == ["saved", *after]
    assert (tmp_path / "my run" / "stop").exists()


def test_the_requeue_does_not_wait_for_checkpoints_beyond_its_time(tmp_path, monkeypatch):
    monkeypatch.setenv("RECOVERY_PATIENCE", "1")
    job = submit(tmp_path, "for _ in $(seq 600); do [ -e done ] && break; sleep 0.05; done")
    while len(calls(tmp_path)) < 2:
        assert job.poll() is None
        time.sleep(0.02)
    job.send_signal(signal.SIGUSR1)
    assert job.wait(25) == 0
    (tmp_path / "done").touch()
    assert calls(tmp_path)[2:] == ["scontrol requeue 7"]
