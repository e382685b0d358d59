"""All four stages at Qwen2.5-1.5B's shape in bf16, beside stock TRL and transformers.

    python -m benchmarks.speed.gpu [--tiny] [--gpu-path NAME]...

Nothing is downloaded. The weights are random, so completions have a fixed length, and GRPO's reward
is a coin: every group needs an update, which is the worst case for us.
"""

import argparse
import os
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

import torch

from benchmarks.speed import probing, training
from benchmarks.speed.measuring import Measured, apart, matrix_rate, row
from data_gen.items import ProbeSettings
from recovery.machine.random_models import write_full_model
from recovery.models.known_shapes import QWEN_1_5B
from recovery.training.settings import Compute, GpuPath

COMPLETION_TOKENS = 12
TINY = QWEN_1_5B | {
    "vocab_size": 1024,
    "hidden_size": 48,
    "intermediate_size": 96,
    "num_hidden_layers": 1,
}


def write_model(folder, shape):
    write_full_model(folder / "model", shape)
    return Measured()


def stages(model, scratch, tiny, paths):
    """For each, FLOPs a token where every side does the same work, and the sides."""
    compute = Compute(precision="bf16", micro_batch_tokens=1024 if tiny else 8192, gpu_paths=paths)
    length, rows, problems, items = (64, 2, 2, 4) if tiny else (2048, 32, 32, 100)
    text = training.Training(model, scratch, 3, rows, compute, sequence_length=length, warm_up=1)
    sft = training.Training(model, scratch, 3 if tiny else 12, problems, compute, warm_up=2)
    grpo = training.Training(model, scratch, 2 if tiny else 3, problems, compute, warm_up=1)
    probe = probing.Probe(model, ProbeSettings(items=items), "bf16", paths)
    kernels = (
        ["eager"] if tiny else ["eager", "compile", *["liger"] * bool(find_spec("liger_kernel"))]
    )
    sides = {
        "ours": partial(probing.ours_for, probe, COMPLETION_TOKENS),
        "transformers": partial(probing.plain_transformers, probe, 128, COMPLETION_TOKENS),
    }
    yield "probe", None, sides
    sides = {
        "ours": partial(training.our_grpo, grpo, tosses=True),
        "GRPOTrainer": partial(training.stock_grpo, grpo, tosses=True),
    }
    yield "GRPO", None, sides
    sides = {
        "ours": partial(training.our_supervised, sft),
        "SFTTrainer, padded": partial(training.stock_supervised, sft, False),
        "SFTTrainer, padding-free": partial(training.stock_supervised, sft, True),
    }
    yield "SFT", training.flops_per_token(model, 128), sides
    for name in kernels:
        sides = {
            "ours": partial(training.our_supervised, text.using(kernels=name)),
            "SFTTrainer": partial(training.stock_supervised, text.using(kernels=name), False),
        }
        yield f"pretraining, {name}", training.flops_per_token(model, length), sides


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tiny", action="store_true", help="check the script with a toy model")
    parser.add_argument("--peak", type=float, help="TFLOP/s; by default the measured matrix rate")
    parser.add_argument(
        "--gpu-path", action="append", choices=get_args(GpuPath), help="one that `doctor` passed"
    )
    given, started = parser.parse_args(), time.monotonic()
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    if not given.tiny and not torch.cuda.is_available():
        parser.error("no GPU is visible. --tiny checks the script without one.")
    dtype = torch.float32 if given.tiny else torch.bfloat16
    peak = given.peak * 1e12 if given.peak else apart(partial(matrix_rate, dtype)).speed
    paths = tuple(given.gpu_path or ())
    row("Work", "Tool", "Tokens/s", f"Share of {peak / 1e12:.3g} TFLOP/s", "Peak GB")
    row(*["---"] * 5)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        apart(partial(write_model, scratch, TINY if given.tiny else QWEN_1_5B))
        for work, flops, sides in stages(scratch / "model", scratch, given.tiny, paths):
            for tool, side in sides.items():
                one = apart(side)
                share = f"{one.speed * flops / peak:.0%}" if flops else ""
                row(work, tool, f"{one.speed:,.0f}", share, f"{one.peak_bytes / 1e9:.1f}")
    print(f"\n{time.monotonic() - started:.0f} s in all")


if __name__ == "__main__":
    main()
