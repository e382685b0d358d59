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
# A profile sorts torch's operations into these kinds, by patterns in their names.
_KINDS = {
    "matrix products": "::(mm|addmm_?|_linear_pointwise)$",
    "attention": "attention",
    "Adam": "_fused_adam",
}


@dataclass
class Measurement:
    tokens: int = 0
    seconds: float = 0.0
    peak_bytes: int = 0
    # The sides must agree on this.
    output: Any = None
    # A measurement that is the median of some rounds has the speed of each.
    rounds: tuple[float, ...] = ()

    @property
    def speed(self):
        return self.tokens / self.seconds


@contextmanager
def timed(measured):
    """Add the time that is spent within this to a measurement."""
    _wait_for_gpu()
    started = time.perf_counter()
    yield
    _wait_for_gpu()
    measured.seconds += time.perf_counter() - started


def _wait_for_gpu():
    if torch.cuda.is_available():
        torch.cuda.synchronize()


def _with_peak(work):
    with redirect_stdout(sys.stderr):
        measured = work()
    if measured.peak_bytes:
        return measured  # Another program did the work.
    if torch.cuda.is_available():
        measured.peak_bytes = torch.cuda.max_memory_allocated()
    else:
        unit = 1 if sys.platform == "darwin" else 1024
        measured.peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return measured


@dataclass(frozen=True)
class ForeignWork:
    """This side runs in the Python of another environment, and travels there as a pickle."""

    python: Path
    work: Any

    def __call__(self):
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "work.pickle")
            file.write_bytes(pickle.dumps(self.work))
            code = f"from {__name__} import _carry_out; _carry_out()"
            subprocess.run([self.python, "-c", code, file], check=True, stdout=sys.stderr)
            return pickle.loads(file.read_bytes())


def _carry_out():
    file = Path(sys.argv[1])
    work = pickle.loads(file.read_bytes())
    file.write_bytes(pickle.dumps(_with_peak(work)))


def apart(work):
    """Run a side in a new process, and return its measurement with that process's peak memory."""
    if isinstance(work, ForeignWork):
        return work()
    multiprocessing.set_forkserver_preload(_PRELOADED)
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_with_peak, work).result()


def in_turn(sides, rounds):
    """Return each side's median round. They alternate, so that the machine's drift meets all."""
    found = {name: [] for name in sides}
    for _ in range(rounds):
        for name, work in sides.items():
            found[name].append(apart(work))
    return {
        name: Measurement(
            tokens=runs[0].tokens,
            seconds=runs[0].tokens / median(run.speed for run in runs),
            peak_bytes=max(run.peak_bytes for run in runs),
            output=runs[0].output,
            rounds=tuple(run.speed for run in runs),
        )
        for name, runs in found.items()
    }


def profiled(module, work):
    """Run a side of the named module, and give it the timed seconds of each kind as its output."""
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
    """Measure the fastest large product, by either library. Its speed is in FLOP/s."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    sizes = (4096, 8192) if device == "cuda" else (1024, 2048)
    rates = []
    for size in sizes:
        a, b, out = (torch.randn(size, size, dtype=dtype, device=device) for _ in range(3))
        products = [partial(torch.mm, a, b, out=out)]
        if device == "cpu" and dtype == torch.float32 and torch.backends.mkldnn.is_available():
            products.append(partial(torch.ops.mkldnn._linear_pointwise, a, b, None, "none", [], ""))
        rates += [_median_rate(product, 2 * size**3, device) for product in products]
    return Measurement(tokens=round(max(rates)), seconds=1.0)


def _median_rate(product, flops, device):
    """Return the median of five timings, which follow one that only warms up."""
    repeats = 4
    runs = [Measurement(tokens=flops * repeats) for _ in range(1 + 5)]
    with reusing_memory(device):
        for run in runs:
            with timed(run):
                for _ in range(repeats):
                    product()
    return median(run.speed for run in runs[1:])


def spread(values, form):
    """Write the values' median, and their range from the lowest to the highest."""
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def row(*cells):
    """Print a row of a Markdown table."""
    print("|", " | ".join(cells), "|", flush=True)
