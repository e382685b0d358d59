"""The check that two ranks train, save, stop and resume."""

import signal
from contextlib import suppress
from pathlib import Path

import torch
from safetensors.torch import load_file

from data_gen.base.errors import StageFailed
from recovery.compute import ranks, stops
from recovery.machine.outcomes import Failed, Finding
from recovery.machine.small_runs import SmallRuns
from recovery.models.files import WEIGHTS

_STEPS = 4
# A resumed run may differ from an unbroken one by this share of the change in the weights, since a
# GPU sums in no fixed order.
_RESUME_GAP = {"fp32": 0.02, "bf16": 0.3}


def check(runs: SmallRuns) -> Finding:
    """Every rank calls this. SFT stands for pretraining too, which has the same trainer."""
    ranks.join_ranks()
    compute = runs.compute()
    runs.sft(runs.run("unbroken", compute), _STEPS)
    stopping = runs.run("resumed", compute, progress=lambda *_: stops.ask(signal.SIGTERM))
    with suppress(stops.Stopped), stops.handled():
        runs.sft(stopping, _STEPS)
    if not any((stopping.out / "work").glob("checkpoint-*/whole.json")):
        raise StageFailed("a stopped run left no checkpoint. Check that the disk has room.")
    runs.sft(runs.run("resumed", compute), _STEPS)
    if compute.posttraining_processes > 1:
        runs.grpo(runs.run("rollouts", compute))
    ranks.barrier()
    start = _weights(runs.model)
    unbroken = _weights(runs.folder / "unbroken/model")
    resumed = _weights(runs.folder / "resumed/model")
    gap = float((resumed - unbroken).norm() / (unbroken - start).norm())
    detail = f"After a stop and a resume, the update differs by {gap:.2g} of its length."
    # The comparison is turned round so that NaN fails.
    if not gap <= _RESUME_GAP[compute.precision]:
        raise Failed(detail, "Try the other compute.accelerate_config, or compute.processes=1.")
    return f"Two ranks trained and saved. {detail}", {"resume_gap": gap}


def _weights(folder: Path) -> torch.Tensor:
    tensors = load_file(folder / WEIGHTS)
    return torch.cat([tensors[name].float().flatten() for name in sorted(tensors)])  # [parameters]
