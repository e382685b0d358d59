"""One measurement in a process of its own, so that peak memory is its own too."""

import multiprocessing
import pickle
import re
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import torch

from recovery.compute.cpu_memory import reusing_memory

_PRELOADED = ["benchmarks.speed.probing", "benchmarks.speed.training"]
_KINDS = {
    "matrix products": "::(mm|addmm_?|_linear_pointwise)$",
    "attention": "attention",
    "Adam": "_fused_adam",
}


@dataclass
class Measured:
    tokens: int = 0
    seconds: float = 0.0
    peak_bytes: int = 0
    # What the sides must agree on.
    output: Any = None
    # Each round's speed, where this is their median.
    rounds: tuple[float, ...] = ()

    @property
    def speed(self):
        return self.tokens / self.seconds


@contextmanager
def timed(measured):
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    wait()
    started = time.perf_counter()
    yield
    wait()
    measured.seconds += time.perf_counter() - started


def _with_peak(work):
    with redirect_stdout(sys.stderr):
        measured = work()
    if torch.cuda.is_available():
        measured.peak_bytes = torch.cuda.max_memory_allocated()
    else:
        unit = 1 if sys.platform == "darwin" else 1024
        measured.peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return measured


@dataclass(frozen=True)
class Elsewhere:
    """Work for the Python of another environment."""

    python: Path
    work: Any

    def __call__(self):
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "work.pickle")).write_bytes(pickle.dumps(self.work))
            code = f"from {__name__} import _carry_out; _carry_out()"
            subprocess.run([self.python, "-c", code, file], check=True, stdout=sys.stderr)
            return pickle.loads(file.read_bytes())


def _carry_out():
    file = Path(sys.argv[1])
    file.write_bytes(pickle.dumps(_with_peak(pickle.loads(file.read_bytes()))))


def apart(work):
    if isinstance(work, Elsewhere):
        return work()
    multiprocessing.set_forkserver_preload(_PRELOADED)
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_with_peak, work).result()


def in_turn(sides, rounds):
    """Each side's median round. They alternate, so that drift in the machine meets them all."""
    found = {name: [] for name in sides}
    for _ in range(rounds):
        for name, work in sides.items():
            found[name].append(apart(work))
    return {
        name: Measured(
            runs[0].tokens,
            runs[0].tokens / median(run.speed for run in runs),
            max(run.peak_bytes for run in runs),
            runs[0].output,
            tuple(run.speed for run in runs),
        )
        for name, runs in found.items()
    }


def profiled(module, work):
    """Where the seconds go that the module's clock counts for this work."""
    profiler = torch.profiler.profile()

    @contextmanager
    def watched(measured):
        with profiler, timed(measured):
            yield

    with patch(f"{module}.timed", watched):
        measured = work()
    events = profiler.key_averages()
    measured.output = {
        kind: sum(one.self_cpu_time_total for one in events if re.search(names, one.key)) / 1e6
        for kind, names in _KINDS.items()
    }
    measured.output["the rest"] = measured.seconds - sum(measured.output.values())
    return measured


def matrix_rate(dtype):
    """FLOP/s of the fastest large product, by either library. Each is a median of five timings."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    rates = []
    for size in (4096, 8192) if device == "cuda" else (1024, 2048):
        a, b, out = (torch.randn(size, size, dtype=dtype, device=device) for _ in range(3))
        products = [partial(torch.mm, a, b, out=out)]
        if device == "cpu" and dtype == torch.float32 and torch.backends.mkldnn.is_available():
            products.append(partial(torch.ops.mkldnn._linear_pointwise, a, b, None, "none", [], ""))
        for product in products:
            runs = [Measured(2 * size**3 * 4) for _ in range(6)]
            with reusing_memory(device):
                for run in runs:
                    with timed(run):
                        for _ in range(4):
                            product()
            rates.append(median(run.speed for run in runs[1:]))
    return Measured(round(max(rates)), 1.0)


def spread(values, form):
    """The median, and the lowest to the highest."""
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)
