"""The checks that measure each kind of work, on a model of the real shape with random weights."""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import psutil
import torch

from data_gen.examples import training_examples
from data_gen.items import probe_prompts
from evals.probe import score_prompts
from recovery.compute.devices import on_gpu, release_memory
from recovery.cures.schedule import Schedule
from recovery.cures.stages import posttrain, prepared
from recovery.cures.step import Method
from recovery.inference.engines import load_language_model
from recovery.machine.outcomes import Failed, Finding
from recovery.machine.random_models import write_full_model
from recovery.machine.small_runs import SmallRuns, arbitrary_rewards
from recovery.machine.workload import Workload
from recovery.steps.grpo.trainer import make_trainer, train_grpo
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.rows import TokenRow
from recovery.training.run import TrainingRun
from recovery.training.supervised import train_supervised

# The first update warms up, and is not timed.
_UPDATES = 3


def _timed(work: Callable[[Workload, TrainingRun], None]) -> Callable[[SmallRuns], Finding]:
    """Make a check that times the work from its first report of progress to its last."""

    def check(runs: SmallRuns) -> Finding:
        model = runs.folder / "full"
        if not model.is_dir():
            write_full_model(model, runs.workload.config)
            release_memory()
        marks: list[tuple[float, int]] = []
        run = runs.run(
            "speed",
            runs.workload.compute.model_copy(update={"trackers": (), "vllm_servers": ()}),
            model,
            learning_rate=1e-6,
            resume_points=0,
            progress=lambda tokens, _: marks.append((time.perf_counter(), tokens)),
        )
        try:
            work(runs.workload, run)
        except torch.OutOfMemoryError:
            raise Failed(
                "It ran out of GPU memory on one process.",
                "Lower compute.micro_batch_tokens, or set compute.activation_checkpointing=true. "
                "A stage that runs on several ranks needs less on each.",
            ) from None
        (start, tokens_before), (end, tokens_after) = marks[0], marks[-1]
        speed, peak = (tokens_after - tokens_before) / (end - start), _peak_bytes()
        detail = f"{speed:,.0f} tokens/s, in {peak / 1e9:.1f} GB."
        return detail, {"tokens_per_second": speed, "peak_bytes": peak}

    return check


@_timed
def pretrain(workload: Workload, run: TrainingRun) -> None:
    rows_a_pass = max(1, run.compute.micro_batch_tokens // workload.sequence_length)
    passes = 4 if on_gpu() else 1
    text = _RandomText(rows_a_pass * passes, workload.sequence_length)
    train_supervised(replace(run, lora=workload.pretraining_lora), Vocabulary.load(run.model), text)


@_timed
def sft(workload: Workload, run: TrainingRun) -> None:
    posttrain(run, _schedule(workload, workload.sft), workload.sft)


@_timed
def grpo(workload: Workload, run: TrainingRun) -> None:
    """Time the slow case: nearly every group is mixed, and rollouts run to their limit."""
    method = workload.grpo
    training = prepared(replace(run, engine=workload.engine), _schedule(workload, method), method)
    train_grpo(make_trainer(training, arbitrary_rewards(method)), training)


@_timed
def probe(workload: Workload, run: TrainingRun) -> None:
    model = load_language_model(run.model, run.precision, run.compute.probe_engine, run.compute)
    items = min(workload.probe.items, 200 if on_gpu() else 8)
    settings = workload.probe.model_copy(update={"items": items})
    prompts = list(probe_prompts(workload.problems, settings))
    # A real model ends its line where the answer does. Random weights would write to the limit.
    room = max(len(prompt.candidates[0]) for prompt in prompts) + 1
    score = partial(score_prompts, model, completion_bytes=room, progress=lambda *_: None)
    # A few prompts warm up, and are not timed.
    list(score(lambda: prompts[:3]))
    run.progress(0, 0)
    list(score(lambda: prompts))
    run.progress(sum(model.count_tokens(prompt.text) for prompt in prompts), 0)


class _RandomText:
    """Rows of random tokens, which stand in for a corpus."""

    def __init__(self, rows: int, length: int) -> None:
        self.most_rows, self.longest_row, self.last_row = rows, length, length
        self.tokens: Sequence[int] = [rows * (length - 1)] * _UPDATES

    def rows(self, step: int) -> list[TokenRow]:
        ids = np.random.default_rng(step).integers(256, size=(self.most_rows, self.longest_row))
        return [TokenRow(row, 1) for row in ids]


def _schedule(workload: Workload, method: Method) -> Schedule:
    examples = training_examples(
        workload.problems,
        shots=method.shots,
        wordings="training",
        stem_share=method.stem_share,
        seed=0,
    )
    updates = [list(islice(examples, method.problems_per_step)) for _ in range(_UPDATES)]
    return Schedule(10**12, method.parts.rollout_size, updates)


def _peak_bytes() -> int:
    """Return the most memory that this process has taken on its device."""
    if on_gpu():
        return torch.cuda.max_memory_allocated()
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes
