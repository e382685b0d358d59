"""The checks of what a study leans on: the GPUs, several ranks, and vLLM."""

import json
import signal
from contextlib import suppress
from pathlib import Path

import torch
from safetensors.torch import load_file

from data_gen.base.errors import StageFailed
from recovery.compute import ranks, stops
from recovery.compute.devices import on_gpu
from recovery.machine.checks import Failed, Finding, Skipped
from recovery.machine.fast_paths import compare_responses
from recovery.machine.small_runs import SmallRuns
from recovery.models.files import WEIGHTS

_STEPS = 4
# A resumed run against an unbroken one, as a share of the update. A GPU sums in no fixed order.
_RESUME_GAP = {"fp32": 0.02, "bf16": 0.3}


def gpu(runs: SmallRuns) -> Finding:
    if not on_gpu():
        raise Skipped("This machine has no GPU.")
    for index in range(count := torch.cuda.device_count()):
        name = f"GPU {index} ({torch.cuda.get_device_name(index)})"
        remedy = (
            "Free it or hide it with CUDA_VISIBLE_DEVICES, or install a torch that supports it."
        )
        try:
            ones = torch.ones(64, 64, device=f"cuda:{index}")
            total = float((ones @ ones).sum())
        except RuntimeError as error:
            raise Failed(f"{name} cannot compute: {error!s:.400}", remedy) from error
        if total != 64**3:
            raise Failed(f"{name} gives a wrong product.", remedy)
        if runs.compute().precision == "bf16" and torch.cuda.get_device_capability(index)[0] < 8:
            raise Failed(f"{name} has no bf16.", "Set compute.precision to fp32.")
    return f"All {count} GPU(s) compute."


def two_ranks(runs: SmallRuns) -> Finding:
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
    start, unbroken, resumed = (
        _weights(folder)
        for folder in (runs.model, runs.folder / "unbroken/model", runs.folder / "resumed/model")
    )
    gap = float((resumed - unbroken).norm() / (unbroken - start).norm())
    detail = f"After a stop and a resume, the update differs by {gap:.2g} of its length."
    if not gap <= _RESUME_GAP[compute.precision]:
        raise Failed(detail, "Try the other compute.accelerate_config, or compute.processes=1.")
    return f"Two ranks trained and saved. {detail}", {"resume_gap": gap}


def _weights(folder: Path) -> torch.Tensor:
    tensors = load_file(folder / WEIGHTS)
    return torch.cat([tensors[name].float().flatten() for name in sorted(tensors)])


def vllm(runs: SmallRuns) -> Finding:
    """Training stops by itself where the engine's log-probabilities are not the trainer's."""
    try:
        run = runs.run("vllm", runs.compute(), engine="vllm", learning_rate=1e-2)
        runs.grpo(run, steps=3)
        answers = [runs.probe(runs.compute(), engine) for engine in ("transformers", "vllm")]
        compare_responses(runs, *answers)
    except Exception as error:  # Whatever it is, the other engine avoids it.
        detail = f"{type(error).__name__}: {error!s:.600}"
        raise Failed(detail, "Set compute.engine to transformers.") from error
    rows = (run.out / "metrics.jsonl").read_bytes().splitlines()
    gap = max(json.loads(row)["engine_gap"] for row in rows)
    detail = f"vLLM answers as transformers does, and follows GRPO's weights to {gap:.2g} nats."
    return detail, {"engine_gap": gap}
