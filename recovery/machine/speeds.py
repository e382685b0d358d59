"""Tokens a second and peak memory of each kind of work, on a random model of the real shape."""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import torch

from data_gen.examples import training_examples
from data_gen.items import probe_prompts
from evals.probe import score_prompts
from recovery.compute.devices import on_gpu, release_memory
from recovery.cures.schedule import Schedule
from recovery.cures.stages import posttrain, prepared
from recovery.cures.step import Method
from recovery.inference.engines import load_language_model
from recovery.machine.checks import Failed, Finding
from recovery.machine.random_models import write_full_model
from recovery.machine.small_runs import SmallRuns, arbitrary_rewards
from recovery.steps.grpo.trainer import make_trainer, train_grpo
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.rows import TokenRow
from recovery.training.run import TrainingRun
from recovery.training.supervised import train_supervised

# The first step warms up, and is not timed.
_STEPS = 3
_PROBE_ITEMS = {True: 200, False: 8}
_PASSES_A_STEP = {True: 4, False: 1}


def measure(runs: SmallRuns, kind: str) -> Finding:
    """Each kind needs a process of its own, or it would inherit the last one's peak."""
    model = runs.folder / "full"
    if not model.is_dir():
        write_full_model(model, runs.workload.config)
        release_memory()
    marks: list[tuple[float, int]] = []
    compute = runs.workload.compute.model_copy(update={"trackers": (), "vllm_servers": ()})
    run = runs.run("speed", compute, model, learning_rate=1e-6, resume_points=0)
    run = replace(run, progress=lambda done, _: marks.append((time.perf_counter(), done)))
    try:
        WORK[kind](runs, run)
    except torch.OutOfMemoryError:
        raise Failed(
            "It ran out of GPU memory on one process.",
            "Lower compute.micro_batch_tokens, or set compute.activation_checkpointing=true. A "
            "stage that runs on several ranks needs less on each.",
        ) from None
    (start, before), (end, after) = marks[0], marks[-1]
    figures = {"tokens_per_second": (after - before) / (end - start), "peak_bytes": _peak_bytes()}
    detail = (
        f"{figures['tokens_per_second']:,.0f} tokens/s, in {figures['peak_bytes'] / 1e9:.1f} GB."
    )
    return detail, figures


def _peak_bytes() -> int:
    if on_gpu():
        return torch.cuda.max_memory_allocated()
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


class _RandomText:
    def __init__(self, rows: int, length: int) -> None:
        self.most_rows, self.longest_row, self.last_row = rows, length, length
        self.tokens: Sequence[int] = [rows * (length - 1)] * _STEPS

    def rows(self, step: int) -> list[TokenRow]:
        shape = self.most_rows, self.longest_row
        return [TokenRow(ids, 1) for ids in np.random.default_rng(step).integers(256, size=shape)]


def _pretrain(runs: SmallRuns, run: TrainingRun) -> None:
    length = runs.workload.sequence_length
    rows = max(1, run.compute.micro_batch_tokens // length) * _PASSES_A_STEP[on_gpu()]
    run = replace(run, lora=runs.workload.pretraining_lora)
    train_supervised(run, Vocabulary.load(run.model), _RandomText(rows, length))


def _schedule(runs: SmallRuns, method: Method) -> Schedule:
    examples = training_examples(
        runs.workload.problems,
        shots=method.shots,
        wordings="training",
        stem_share=method.stem_share,
        seed=0,
    )
    steps = [list(islice(examples, method.problems_per_step)) for _ in range(_STEPS)]
    return Schedule(10**12, method.parts.rollout_size, steps)


def _sft(runs: SmallRuns, run: TrainingRun) -> None:
    posttrain(run, _schedule(runs, runs.workload.sft), runs.workload.sft)


def _grpo(runs: SmallRuns, run: TrainingRun) -> None:
    """The slow case: nearly every group is mixed, and rollouts run to their limit."""
    method = runs.workload.grpo
    training = prepared(replace(run, engine=runs.workload.engine), _schedule(runs, method), method)
    train_grpo(make_trainer(training, arbitrary_rewards(method)), training)


def _probe(runs: SmallRuns, run: TrainingRun) -> None:
    workload = runs.workload
    model = load_language_model(run.model, run.precision, run.compute.probe_engine, run.compute)
    items = min(workload.probe.items, _PROBE_ITEMS[on_gpu()])
    prompts = list(
        probe_prompts(workload.problems, workload.probe.model_copy(update={"items": items}))
    )
    # A real model ends its line where the answer does. Random weights would write to the limit.
    room = max(len(prompt.candidates[0]) for prompt in prompts) + 1
    score = partial(score_prompts, model, completion_bytes=room, progress=lambda *_: None)
    list(score(lambda: prompts[:3]))
    run.progress(0, 0)
    list(score(lambda: prompts))
    run.progress(sum(model.count_tokens(prompt.text) for prompt in prompts), 0)


WORK: dict[str, Callable[[SmallRuns, TrainingRun], None]] = {
    "pretrain": _pretrain,
    "sft": _sft,
    "grpo": _grpo,
    "probe": _probe,
}
