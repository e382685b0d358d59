"""Training on one process without TRL, for losses and models that its trainers cannot take."""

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
from recovery.training.parts import set_tables_apart
from recovery.training.rounding import spread
from recovery.training.run import WORK, TrainingRun, derive_seed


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
    """Write a resume point to `path` every so many minutes, and before a stop."""
    saved_at = time.monotonic()
    with stops.postponed(), reusing_memory(device()):
        for number in steps:
            step(number)
            if path and (stops.asked() or time.monotonic() - saved_at >= 60 * minutes):
                keep(path, parts, beside())
                saved_at = time.monotonic()
            stops.stop_if_asked()


def keep(path: Path, parts: Sequence[Any], beside: dict[str, Any]) -> None:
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
    """With SFT's optimiser. Leaves model/, checkpoints/ and metrics.jsonl, and returns the counts.

    `add_gradient` takes the step's number from 0 and the tokens spent so far. It returns the step's
    `loss`, its `tokens`, and any other counts to add up. `tables` are the embeddings and the head,
    if they train, in a run that predicts about `predicted_tokens`.
    """
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in weights if weight.ndim > 1]},
        {"params": [weight for weight in weights if weight.ndim < 2], "weight_decay": 0},
    ]
    decay, warm_up = run.optimiser.weight_decay, int(run.optimiser.warmup_share * steps)
    optimiser = torch.optim.AdamW(
        groups, run.learning_rate, (0.9, 0.95), weight_decay=decay, fused=True
    )
    set_tables_apart(optimiser, tables, run.table_options(predicted_tokens))
    rates = transformers.get_cosine_schedule_with_warmup(optimiser, warm_up, steps)
    if run.precision == "bf16" and run.lora is None:
        spread(weights, run.seed)
    path, parts = run.out / WORK / "resume.pt", (model.train(), optimiser, rates)
    path.parent.mkdir(exist_ok=True)
    saved = restore(path, parts)
    rows, totals = saved.get("rows", []), saved.get("totals", {"tokens": 0})

    def write(folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        save(folder)

    def step(number: int) -> None:
        # A step's randomness then depends on nothing before it, so a resume draws the same.
        transformers.set_seed(derive_seed(run.seed, number))
        counts = add_gradient(number, totals["tokens"])
        loss, norm = counts.pop("loss"), float(torch.nn.utils.clip_grad_norm_(weights, 1.0))
        if not math.isfinite(loss + norm):
            raise StageFailed(
                f"the loss or its gradient is not finite at step {number + 1}. "
                "Try a lower learning rate."
            )
        totals.update({key: totals.get(key, 0) + count for key, count in counts.items()})
        rate = rates.get_last_lr()[0]
        rows.append({"step": number + 1, "loss": loss, "learning_rate": rate, **totals})
        optimiser.step()
        rates.step()
        optimiser.zero_grad()
        for place, kept in enumerate(run.checkpoint_steps, start=1):
            if kept == number + 1:
                write(run.out / f"checkpoints/{place}")
        run.progress(totals["tokens"], round(totals["tokens"] / len(rows) * steps))

    state = {"rows": rows, "totals": totals}
    resumable = path if run.resume_points else None
    take_steps(
        range(len(rows), steps),
        step,
        resumable,
        parts,
        lambda: state,
        run.compute.checkpoint_minutes,
    )
    write(run.out / "model")
    write_lines(run.out / "metrics.jsonl", rows)
    return totals
