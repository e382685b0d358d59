"""The benchmarks that have a small form: the GPU's sides on a toy model, and a few kills."""

import subprocess
import sys

import pytest

from benchmarks import kills
from benchmarks.speed import gpu, training
from recovery.training.settings import Compute, Lora
from tests.recovery import tiny

pytestmark = pytest.mark.slow


def test_every_side_of_the_gpu_benchmark_does_the_same_work(tmp_path):
    gpu.write_model(tmp_path, gpu.TINY)
    for work, _, sides in gpu.comparisons(tmp_path / "model", tmp_path, gpu.TINY_SIZE):
        own, *peers = (side() for side in sides.values())
        assert {peer.tokens for peer in peers} == {own.tokens} != {0}, work
        if work != "probe":
            assert all(peer.output == pytest.approx(own.output, rel=1e-2) for peer in peers), work


def test_killed_commands_recover_and_leave_no_litter():
    # It forks, which a process that has used torch's threads must not do.
    command = [sys.executable, kills.__file__, "--kills=20", "--seed=1"]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    counts = [line.split()[:2] for line in ran.stdout.splitlines()]
    assert counts == [[name, "5"] for name in ("study", "repair", "extend", "export")]


def test_trl_with_peft_trains_the_adapter_that_we_do(tmp_path):
    model = tiny.save_model(tmp_path / "model", "llama")
    case = training.TrainingCase(model, tmp_path, 3, 2, Compute(), lora=Lora(rank=2))
    own, peer = training.our_supervised(case), training.stock_supervised(case, padding_free=True)
    assert (own.tokens, own.output) == (peer.tokens, pytest.approx(peer.output, rel=1e-5))
    own, peer = training.our_grpo(case, tosses=True), training.stock_grpo(case, tosses=True)
    assert own.output == peer.output and own.output["mixed_groups"] > 0
