"""Training on one process without TRL, for losses and models that its trainers cannot take.

A resume point is one file here. It holds the state of some `parts`, such as a model and its
optimiser, and any plain values that the caller keeps beside them.
"""

import math
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from data_gen.base.errors import StageFailed
from data_gen.base.files import replacing, write_lines
from data_gen.base.format_version import FORMAT_VERSION, refuse_newer
from recovery.compute import stops
from recovery.compute.cpu_memory import reusing_memory
from recovery.compute.devices import device
from recovery.training.rounding import spread
from recovery.training.run import ADAM_BETAS, WORK, Metrics, TrainingRun, derive_seed
from recovery.training.trained_layers import set_tables_apart


def restore(path: Path, parts: Sequence[Any]) -> dict[str, Any]:
    """Load a resume point into the parts, and return what was kept beside them, if there is one."""
    if not path.is_file():
        return {}
    saved = torch.load(path, "cpu", weights_only=True)
    refuse_newer(saved, path)
    for part, state in zip(parts, saved.pop("states"), strict=True):
        part.load_state_dict(state)
    return saved


def take_steps(
    steps: range,
    step: Callable[[int], None],
    path: Path | None,
    parts: Sequence[Any],
    beside: Callable[[], dict[str, Any]],
    minutes: float,
) -> None:
    """Call `step` with each number. Write a resume point every so many minutes, and before a stop.

    Without a `path`, none is written.
    """
    saved_at = time.monotonic()
    with stops.postponed(), reusing_memory(device()):
        for number in steps:
            step(number)
            is_due = time.monotonic() - saved_at >= 60 * minutes
            if path and (is_due or stops.asked()):
                keep(path, parts, beside())
                saved_at = time.monotonic()
            stops.stop_if_asked()


def keep(path: Path, parts: Sequence[Any], beside: dict[str, Any]) -> None:
    """Write a resume point. The last one stays until the new one is whole."""
    states = [part.state_dict() for part in parts]
    with replacing(path) as draft:
        torch.save({"format_version": FORMAT_VERSION, "states": states, **beside}, draft)


def descend(
    run: TrainingRun,
    model: torch.nn.Module,
    add_gradient: Callable[[int, int], dict[str, float]],
    steps: int,
    save: Callable[[Path], None],
    tables: Sequence[torch.Tensor] = (),
    predicted_tokens: float = 1,
) -> dict[str, Any]:
    """Make so many updates with SFT's optimiser, and return the sums of what they counted.

    `add_gradient` takes the update's number from 0 and the tokens spent so far. It returns the
    update's `loss`, its `tokens`, and any other counts. `save` writes the model into a folder, and
    `run.out` gets model/, checkpoints/ and metrics.jsonl. `tables` are the embeddings and the head,
    if they train, in a run that predicts about `predicted_tokens`.
    """
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimiser = _adam(run, weights)
    set_tables_apart(optimiser, tables, run.table_options(predicted_tokens))
    warm_up = int(run.optimiser.warmup_share * steps)
    rates = transformers.get_cosine_schedule_with_warmup(optimiser, warm_up, steps)
    if run.precision == "bf16" and run.lora is None:
        spread(weights, run.seed)
    model.train()
    path, parts = run.out / WORK / "resume.pt", (model, optimiser, rates)
    path.parent.mkdir(exist_ok=True)
    saved = restore(path, parts)
    metrics: list[Metrics] = saved.get("rows", [])
    totals = saved.get("totals", {"tokens": 0})

    def write(folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        save(folder)

    def update(number: int) -> None:
        # An update's randomness then depends on nothing before it, so a resume draws the same.
        transformers.set_seed(derive_seed(run.seed, number))
        counts, done = add_gradient(number, totals["tokens"]), number + 1
        loss = counts.pop("loss")
        length = float(torch.nn.utils.clip_grad_norm_(weights, run.longest_gradient))
        if not math.isfinite(loss + length):
            raise StageFailed(
                f"the loss or its gradient is not finite at step {done}. Try a lower learning rate."
            )
        for key, count in counts.items():
            totals[key] = totals.get(key, 0) + count
        rate = rates.get_last_lr()[0]
        metrics.append({"step": done, "loss": loss, "learning_rate": rate, **totals})
        optimiser.step()
        rates.step()
        optimiser.zero_grad()
        for place, kept in enumerate(run.checkpoint_steps, start=1):
            if kept == done:
                write(run.out / f"checkpoints/{place}")
        run.progress(totals["tokens"], round(totals["tokens"] / done * steps))

    take_steps(
        range(len(metrics), steps),
        update,
        path if run.resume_points else None,
        parts,
        lambda: {"rows": metrics, "totals": totals},
        run.compute.checkpoint_minutes,
    )
    write(run.out / "model")
    write_lines(run.out / "metrics.jsonl", metrics)
    return totals


def _adam(run: TrainingRun, weights: list[torch.nn.Parameter]) -> torch.optim.AdamW:
    # As in TRL's trainers, norms and biases do not decay.
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in weights if weight.ndim > 1]},
        {"params": [weight for weight in weights if weight.ndim < 2], "weight_decay": 0},
    ]
    decay = run.optimiser.weight_decay
    return torch.optim.AdamW(groups, run.learning_rate, ADAM_BETAS, weight_decay=decay, fused=True)
