"""Ours and the peers in turn, on SmolLM2 on the CPU. Run nothing else meanwhile.

python -m benchmarks.speed.cpu [--rounds 3] [--precision bf16] [--model 135M] [--lora] [--only sft]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.speed import llama_cpp, probing, training
from benchmarks.speed.measuring import (
    ForeignWork,
    Measurement,
    apart,
    in_turn,
    matrix_rate,
    profiled,
    row,
    spread,
    timed,
)
from data_gen.items import ProbeSettings
from recovery.compute.devices import cpu_has_bf16_products
from recovery.models import hub
from recovery.recipe.loader import load_recipe
from recovery.training.models import DTYPES
from recovery.training.settings import Compute, Lora

# This is the fastest of 2, 4, 8 and 12, for the 135M in fp32 on two cores.
HARNESS_BATCH = 4
# The models must sometimes solve these problems, or no group would need an update.
PROBLEMS = load_recipe("smollm2", {"problems.largest": 20}).problems
VLLM_PYTHON = Path(__file__).parents[2] / ".venv-vllm/bin/python"
SEQUENCE_LENGTH = 256


@dataclass(frozen=True)
class Size:
    probe_items: int
    grpo_steps: int
    # A step of SFT or pretraining has so many rows.
    rows: int


# On two cores, no side is then on the clock for much less than ten seconds.
SIZES = {"135M": Size(4, 2, 8), "360M": Size(4, 2, 4)}


@dataclass(frozen=True)
class Bench:
    """It has what the parts share. Each part prints its rows, and returns a note on them."""

    model: Path
    size: Size
    precision: str
    rounds: int
    scratch: Path
    lora: Lora | None

    def training(self, steps, per_step, **options):
        """Return a case of so many timed steps. One more comes first, off the clock."""
        return training.TrainingCase(
            model=self.model,
            scratch=self.scratch,
            steps=1 + steps,
            per_step=per_step,
            compute=Compute(micro_batch_tokens=1024, precision=self.precision),
            problems=PROBLEMS,
            warm_up=1,
            warm_up_shots=0,
            lora=self.lora,
            **options,
        )

    def text(self, steps):
        return self.training(steps, self.size.rows, sequence_length=SEQUENCE_LENGTH)

    @property
    def matrices(self):
        return partial(matrix_rate, DTYPES[self.precision])


def show(work, found):
    """Print a row for each side, with our speed as a multiple of its own in the same round."""
    for name, one in found.items():
        ratios = [a / b for a, b in zip(found["ours"].rounds, one.rounds, strict=True)]
        ratio = "" if name == "ours" else spread(ratios, ".2f")
        costs = f"{one.seconds:.0f}", f"{one.peak_bytes / 1e9:.1f}"
        row(work, name, spread(one.rounds, ",.0f"), ratio, *costs)


def probe(bench, *, fixed_shots=False, on_vllm=False):
    # A slot of llama.cpp's must get several prompts before shared worked examples can serve it.
    items = bench.size.probe_items * (4 if fixed_shots else 1)
    settings = ProbeSettings(items=items, fixed_shots=fixed_shots)
    asked = probing.ProbeCase(bench.model, settings, bench.precision)
    sides = {"ours": partial(probing.ours, asked)}
    if on_vllm:
        sides["harness on vLLM"] = ForeignWork(VLLM_PYTHON, partial(probing.harness_on_vllm, asked))
    else:
        sides["harness on transformers"] = partial(probing.harness, asked, HARNESS_BATCH)
        gguf = llama_cpp.write_gguf(asked, bench.scratch)
        sides["llama.cpp"] = partial(llama_cpp.probe, asked, gguf)
        sides["llama.cpp, scoring nothing"] = partial(llama_cpp.probe, asked, gguf, scores=False)
    work = "probe, fixed shots" if fixed_shots else "probe"
    found = in_turn(sides, bench.rounds)
    show(work, found)
    own = found.pop("ours").output
    peers = (f"{name}: {probing.agreement(own, one.output)}" for name, one in found.items())
    return f"{work}: {'; '.join(peers)}"


def grpo(bench, *, all_mixed=False):
    job = bench.training(bench.size.grpo_steps, 4)
    sides = {
        "ours": partial(training.our_grpo, job, tosses=all_mixed),
        "GRPOTrainer": partial(training.stock_grpo, job, tosses=all_mixed),
    }
    work = "GRPO, coin rewards" if all_mixed else "GRPO"
    found = in_turn(sides, bench.rounds)
    show(work, found)
    own, stock = found.values()
    note = (
        f"{work}: budget counts {own.tokens:,} and {stock.tokens:,}; "
        f"{own.output['mixed_groups']:.0%} of groups mixed"
    )
    return note if all_mixed else f"{note}; {training.weight_gaps(job)}"


def sft(bench):
    job = bench.training(2, bench.size.rows)
    sides = {
        "ours": partial(training.our_supervised, job),
        "SFTTrainer, padded": partial(training.stock_supervised, job, padding_free=False),
        "SFTTrainer, padding-free": partial(training.stock_supervised, job, padding_free=True),
    }
    found = in_turn(sides, bench.rounds)
    show("SFT", found)
    return f"SFT: {last_losses(found)}"


def last_losses(found):
    return "last losses " + ", ".join(f"{one.output:.5f}" for one in found.values())


def pretraining(bench):
    job = bench.text(1)
    sides = {
        "matrices": bench.matrices,
        "ours": partial(training.our_supervised, job),
        "SFTTrainer": partial(training.stock_supervised, job, padding_free=False),
    }
    found = in_turn(sides, bench.rounds)
    peaks = found.pop("matrices").rounds
    flops = training.flops_per_token(job.model, SEQUENCE_LENGTH)
    show("pretraining", found)
    shares = []
    for name, one in found.items():
        by_round = [speed * flops / peak for speed, peak in zip(one.rounds, peaks, strict=True)]
        shares.append(f"{name} {spread(by_round, '.0%')}")
    best = spread([peak / 1e9 for peak in peaks], ".0f")
    return (
        f"pretraining: of the best matrix rate, {best} GFLOP/s: {', '.join(shares)}; "
        f"{last_losses(found)}"
    )


def profile(bench):
    """Show where our own side's time goes, in one round."""
    asked = probing.ProbeCase(
        bench.model, ProbeSettings(items=bench.size.probe_items), bench.precision
    )
    works = {
        "probe": (probing, partial(probing.ours, asked)),
        "GRPO": (training, partial(training.our_grpo, bench.training(bench.size.grpo_steps, 4))),
        "SFT": (training, partial(training.our_supervised, bench.training(1, bench.size.rows))),
    }
    if bench.lora:
        del works["probe"]
    lines = []
    for name, (module, work) in works.items():
        found = apart(partial(profiled, module.__name__, work))
        parts = ", ".join(f"{kind} {s / found.seconds:.0%}" for kind, s in found.output.items())
        lines.append(f"profile of {name}: {parts}")
    return "\n".join(lines)


def scaling(bench):
    """Compare the whole probe at two sizes."""
    work = partial(probing.whole_probe, bench.model, bench.precision)
    few, many = (apart(partial(work, n, bench.scratch / "results.jsonl")) for n in (16, 160))
    return (
        f"scaling: {many.tokens} items take {many.seconds / few.seconds:.1f} times as long as "
        f"{few.tokens}, and {many.peak_bytes / few.peak_bytes:.2f} times the memory (one round)"
    )


def start(bench):
    """Time the command's start."""
    runs = [Measurement() for _ in range(max(5, bench.rounds))]
    for run in runs:
        with timed(run):
            command = [sys.executable, "-m", "recovery", "--help"]
            subprocess.run(command, check=True, capture_output=True)
    return f"start: recovery --help takes {median(run.seconds for run in runs):.2f} s"


PARTS = {
    "probe": probe,
    "grpo": grpo,
    "sft": sft,
    "pretraining": pretraining,
    "vllm": partial(probe, on_vllm=True),
    "profile": profile,
    "fixed-shots": partial(probe, fixed_shots=True),
    "all-mixed": partial(grpo, all_mixed=True),
    "scaling": scaling,
    "start": start,
}


# Without arguments, these models run these parts. The larger one trains an adapter.
USUAL = [("135M", False, ["probe", "grpo", "sft", "pretraining"]), ("360M", True, ["grpo", "sft"])]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", help="135M or 360M, or any id or folder")
    parser.add_argument("--lora", action="store_true", help="train an adapter of --model")
    parser.add_argument("--precision", choices=DTYPES, help="by default bf16 if the CPU has it")
    parser.add_argument("--rounds", type=int, default=3, help="how often each side runs")
    parser.add_argument("--only", action="append", choices=PARTS, help="run only this part")
    given = parser.parse_args()
    if (given.lora or given.only) and not given.model:
        parser.error("--lora and --only need --model")
    if given.lora and set(given.only or ()) - {"grpo", "sft", "all-mixed", "profile"}:
        parser.error("--lora goes with the parts grpo, sft, all-mixed and profile")
    runs = [(given.model, given.lora, USUAL[given.lora][2])] if given.model else USUAL
    parts = {part for *_, usual in runs for part in given.only or usual}
    if "vllm" in parts and not VLLM_PYTHON.exists():
        parser.error("the probe's peer on vLLM needs `make .venv-vllm/installed-bench`")
    if parts & {"probe", "fixed-shots"} and not Path(llama_cpp.SERVER).exists():
        parser.error("the probe's peer needs llama-server on PATH, or `make .venv/llama.cpp`")
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    precision = given.precision or ("bf16" if cpu_has_bf16_products() else "fp32")
    for name, has_lora, usual in runs:
        model = hub.fetch(f"HuggingFaceTB/SmolLM2-{name}" if name in SIZES else name, weights=True)
        title = f"{name}, {precision}, LoRA" if has_lora else f"{name}, {precision}"
        row(title, "Tool", "Tokens/s", "Ours over it", "Seconds", "Peak GB")
        row(*["---"] * 6)
        with tempfile.TemporaryDirectory() as scratch:
            size, lora = SIZES.get(name, SIZES["360M"]), Lora() if has_lora else None
            bench = Bench(model, size, precision, given.rounds, Path(scratch), lora)
            notes = [PARTS[part](bench) for part in given.only or usual]
        print("", *notes, "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
