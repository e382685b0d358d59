"""All four stages at Qwen2.5-1.5B's shape in bf16, beside stock TRL and transformers.

    python -m benchmarks.speed.gpu [--tiny] [--peak TFLOPS]

Nothing is downloaded. The weights are random, so completions have a fixed length, and GRPO's reward
is a coin: every group needs an update, which is the worst case for us.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, get_args

import torch

from benchmarks.speed import probing, training
from benchmarks.speed.measuring import Measurement, apart, matrix_rate, row
from data_gen.items import ProbeSettings
from recovery.machine.random_models import write_full_model
from recovery.models.known_shapes import QWEN_1_5B
from recovery.training.settings import Compute, GpuPath

# A run takes all of these once `doctor` has passed them, and so does the side that is called ours.
PATHS = get_args(GpuPath)
WITHOUT_PATHS = "ours, `gpu_paths: []`"
COMPLETION_TOKENS = 12
PEER_BATCH = 128
# An example with four shots has about so many tokens.
SFT_ROW_TOKENS = 128
TINY = QWEN_1_5B | {
    "vocab_size": 1024,
    "hidden_size": 48,
    "intermediate_size": 96,
    "num_hidden_layers": 1,
}


class Size(NamedTuple):
    micro_batch_tokens: int
    sequence_length: int
    # A step has so many problems, or rows of text.
    per_step: int
    sft_steps: int
    grpo_steps: int
    probe_items: int
    kernels: tuple[str, ...]


class Comparison(NamedTuple):
    work: str
    # It is None where the sides do not compute the same for a token.
    flops_per_token: int | None
    sides: dict[str, Callable[[], Measurement]]


FULL_SIZE = Size(
    micro_batch_tokens=8192,
    sequence_length=2048,
    per_step=32,
    sft_steps=12,
    grpo_steps=3,
    probe_items=100,
    kernels=("eager", "compile", "liger") if find_spec("liger_kernel") else ("eager", "compile"),
)
TINY_SIZE = Size(
    micro_batch_tokens=1024,
    sequence_length=64,
    per_step=2,
    sft_steps=3,
    grpo_steps=2,
    probe_items=4,
    kernels=("eager",),
)


def write_model(folder, shape):
    """Write a random model. It returns a measurement, so that it can run `apart`."""
    write_full_model(folder / "model", shape)
    return Measurement()


def comparisons(model, scratch, size):
    """Yield each kind of work with its sides, of which ours is the first."""
    compute = Compute(precision="bf16", micro_batch_tokens=size.micro_batch_tokens, gpu_paths=PATHS)
    case = partial(training.TrainingCase, model, scratch, per_step=size.per_step, compute=compute)

    probe = probing.ProbeCase(model, ProbeSettings(items=size.probe_items), "bf16", PATHS)
    ours = partial(probing.ours_at_fixed_length, tokens=COMPLETION_TOKENS)
    sides = {
        "ours": partial(ours, probe),
        "transformers": partial(probing.plain_transformers, probe, PEER_BATCH, COMPLETION_TOKENS),
        WITHOUT_PATHS: partial(ours, replace(probe, gpu_paths=())),
    }
    yield Comparison("probe", None, sides)

    grpo = case(steps=size.grpo_steps, warm_up=1)
    sides = {
        "ours": partial(training.our_grpo, grpo, tosses=True),
        "GRPOTrainer": partial(training.stock_grpo, grpo, tosses=True),
        WITHOUT_PATHS: partial(training.our_grpo, grpo.using(gpu_paths=()), tosses=True),
    }
    yield Comparison("GRPO", None, sides)

    sft = case(steps=size.sft_steps, warm_up=2)
    sides = {
        "ours": partial(training.our_supervised, sft),
        "SFTTrainer, padded": partial(training.stock_supervised, sft, padding_free=False),
        "SFTTrainer, padding-free": partial(training.stock_supervised, sft, padding_free=True),
        WITHOUT_PATHS: partial(training.our_supervised, sft.using(gpu_paths=())),
    }
    yield Comparison("SFT", training.flops_per_token(model, SFT_ROW_TOKENS), sides)

    flops = training.flops_per_token(model, size.sequence_length)
    for kernels in size.kernels:
        text = case(steps=3, sequence_length=size.sequence_length, warm_up=1).using(kernels=kernels)
        sides = {
            "ours": partial(training.our_supervised, text),
            "SFTTrainer": partial(training.stock_supervised, text, padding_free=False),
        }
        if kernels == "eager":
            sides[WITHOUT_PATHS] = partial(training.our_supervised, text.using(gpu_paths=()))
        yield Comparison(f"pretraining, {kernels}", flops, sides)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tiny", action="store_true", help="check the script with a toy model")
    parser.add_argument("--peak", type=float, help="TFLOP/s; by default the measured matrix rate")
    given, started = parser.parse_args(), time.monotonic()
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    if not given.tiny and not torch.cuda.is_available():
        parser.error("no GPU is visible. --tiny checks the script without one.")
    dtype = torch.float32 if given.tiny else torch.bfloat16
    peak = given.peak * 1e12 if given.peak else apart(partial(matrix_rate, dtype)).speed
    row("Work", "Tool", "Tokens/s", f"Share of {peak / 1e12:.3g} TFLOP/s", "Peak GB", "Last loss")
    row(*["---"] * 6)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        apart(partial(write_model, scratch, TINY if given.tiny else QWEN_1_5B))
        size = TINY_SIZE if given.tiny else FULL_SIZE
        for work, flops, sides in comparisons(scratch / "model", scratch, size):
            for tool, side in sides.items():
                one = apart(side)
                share = f"{one.speed * flops / peak:.0%}" if flops else ""
                loss = f"{one.output:.3f}" if isinstance(one.output, float) else ""
                row(work, tool, f"{one.speed:,.0f}", share, f"{one.peak_bytes / 1e9:.1f}", loss)
    print(f"\n{time.monotonic() - started:.0f} s in all")


if __name__ == "__main__":
    main()
