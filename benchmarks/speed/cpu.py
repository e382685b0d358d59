"""Ours and the peers in turn, on SmolLM2 in fp32 on the CPU. Run nothing else meanwhile.

python -m benchmarks.speed.cpu [--rounds 3] [--model ID]... [--only probe]...
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import torch

from benchmarks.speed import probing, training
from benchmarks.speed.measuring import (
    Elsewhere,
    Measured,
    apart,
    in_turn,
    matrix_rate,
    row,
    spread,
    timed,
)
from data_gen.items import ProbeSettings
from recovery.models import hub
from recovery.recipe.loader import load_recipe
from recovery.training.settings import Compute

# The fastest of 2, 4, 8 and 12 on two cores.
HARNESS_BATCH = 4
# Problems that this model sometimes solves, or no group would need an update.
PROBLEMS = load_recipe("smollm2", {"problems.largest": 20}).problems
MODELS = ("HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-360M")
VLLM_PYTHON = Path(__file__).parents[2] / ".venv-vllm/bin/python"
COMPUTE = Compute(micro_batch_tokens=1024)


def show(work, found):
    """One row for each side, with our speed as a multiple of its own in the same round."""
    for name, one in found.items():
        ratios = [a / b for a, b in zip(found["ours"].rounds, one.rounds, strict=True)]
        ratio = "" if name == "ours" else spread(ratios, ".2f")
        row(work, name, spread(one.rounds, ",.0f"), ratio, f"{one.peak_bytes / 1e9:.2f}")


def probe(model, scratch, rounds, *, fixed_shots=False):
    settings = ProbeSettings(items=32 if fixed_shots else 16, fixed_shots=fixed_shots)
    asked = probing.Probe(model, settings)
    sides = {
        "ours": partial(probing.ours, asked),
        "harness on transformers": partial(probing.harness, asked, HARNESS_BATCH),
        "harness on vLLM": Elsewhere(VLLM_PYTHON, partial(probing.harness_on_vllm, asked)),
    }
    found, work = in_turn(sides, rounds), "probe, fixed shots" if fixed_shots else "probe"
    show(work, found)
    own = found.pop("ours").output
    words = "{}: {} of {} completions equal, log-probabilities within {:.1e}"
    return f"{work}: " + "; ".join(
        words.format(name, *probing.agreement(own, one.output)) for name, one in found.items()
    )


def grpo(model, scratch, rounds):
    job = training.Training(model, scratch, 3, 4, COMPUTE, PROBLEMS, warm_up=1)
    sides = {
        "ours": partial(training.our_grpo, job),
        "GRPOTrainer": partial(training.stock_grpo, job),
        "ours, every group mixed": partial(training.our_grpo, job, "mixed", tosses=True),
    }
    found = in_turn(sides, rounds)
    show("GRPO", found)
    own, stock, _ = found.values()
    gaps = ["{:.1e}, {:.1e}, {:,}".format(*one) for one in training.weight_gaps(job)]
    return (
        f"GRPO: budget counts {own.tokens:,} and {stock.tokens:,}; "
        f"{own.output['mixed_groups']:.0%} of groups mixed; the weights' largest difference, mean "
        f"difference and count over 1e-6: {gaps[0]} between the two, {gaps[1]} from the start"
    )


def sft(model, scratch, rounds):
    job = training.Training(model, scratch, 4, 8, COMPUTE, PROBLEMS, warm_up=1)
    sides = {
        "ours": partial(training.our_supervised, job),
        "SFTTrainer, padded": partial(training.stock_supervised, job, False),
        "SFTTrainer, padding-free": partial(training.stock_supervised, job, True),
    }
    found = in_turn(sides, rounds)
    show("SFT", found)
    return "SFT: last losses " + ", ".join(f"{one.output:.5f}" for one in found.values())


def pretraining(model, scratch, rounds):
    job = training.Training(model, scratch, 3, 8, COMPUTE, sequence_length=256, warm_up=1)
    sides = {
        "ours": partial(training.our_supervised, job),
        "ours, compiled": partial(training.our_supervised, job.using(kernels="compile")),
        "SFTTrainer": partial(training.stock_supervised, job, False),
        "matrices": partial(matrix_rate, torch.float32),
    }
    found = in_turn(sides, rounds)
    peak, flops = found.pop("matrices").speed, training.flops_per_token(model, job.sequence_length)
    show("pretraining", found)
    shares = ", ".join(f"{name} {one.speed * flops / peak:.0%}" for name, one in found.items())
    return f"pretraining: of the matrix-product rate, {peak / 1e9:.0f} GFLOP/s: {shares}"


def profile(model, scratch, rounds):
    job = training.Training(model, scratch, 2, 8, COMPUTE, sequence_length=256, warm_up=1)
    found, peak = apart(partial(training.profiled, job)), apart(partial(matrix_rate, torch.float32))
    rate = found.tokens * training.flops_per_token(model, 0) / found.output["matrix products"]
    parts = ", ".join(f"{name} {s / found.seconds:.0%}" for name, s in found.output.items())
    return (
        f"profile of a pretraining step: {parts}. Its matrix products alone run at "
        f"{rate / peak.speed:.0%} of the rate of square ones, {peak.speed / 1e9:.0f} GFLOP/s"
    )


def scaling(model, scratch, rounds):
    few, many = (
        apart(partial(probing.whole_probe, model, items, scratch / "results.jsonl"))
        for items in (16, 160)
    )
    return (
        f"scaling: {many.tokens} items take {many.seconds / few.seconds:.1f} times as long as "
        f"{few.tokens}, and {many.peak_bytes / few.peak_bytes:.2f} times the memory (one round)"
    )


def start(model, scratch, rounds):
    runs = [Measured() for _ in range(max(5, rounds))]
    for run in runs:
        with timed(run):
            command = [sys.executable, "-m", "recovery", "--help"]
            subprocess.run(command, check=True, capture_output=True)
    return f"start: recovery --help takes {median(run.seconds for run in runs):.2f} s"


PARTS = {
    "probe": probe,
    "fixed-shots": partial(probe, fixed_shots=True),
    "grpo": grpo,
    "sft": sft,
    "pretraining": pretraining,
    "profile": profile,
    "scaling": scaling,
    "start": start,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", action="append")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", action="append", choices=PARTS)
    given = parser.parse_args()
    if {"probe", "fixed-shots"} & set(given.only or PARTS) and not VLLM_PYTHON.exists():
        parser.error("the probe's peer on vLLM needs `make .venv-vllm/installed-bench`")
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    for name in given.model or MODELS:
        model = hub.fetch(name, weights=True)
        row(name, "Tool", "Tokens/s", "Ours over it", "Peak GB")
        row(*["---"] * 5)
        with tempfile.TemporaryDirectory() as scratch:
            notes = [
                PARTS[part](model, Path(scratch), given.rounds) for part in given.only or PARTS
            ]
        print("", *notes, "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
