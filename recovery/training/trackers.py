"""TensorBoard and Weights & Biases, one run for each stage."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from recovery.training.run import TrainingRun


def point_trackers(run: TrainingRun) -> None:
    """Send the trackers to the run's logs, away from the scratch and the working folder."""
    if not run.compute.trackers:
        return
    run.logs.mkdir(parents=True, exist_ok=True)
    stage = run.out.name.removesuffix(".partial")
    os.environ["TENSORBOARD_LOGGING_DIR"] = str(run.logs / "tensorboard" / stage)
    os.environ["WANDB_DIR"] = str(run.logs)
    os.environ.setdefault("WANDB_PROJECT", "tokenizer-recovery")


@contextmanager
def closing_trackers(run: TrainingRun) -> Iterator[None]:
    """Close the wandb run that the trainer leaves open, or the next stage would log into it."""
    try:
        yield
    finally:
        if "wandb" in run.compute.trackers and "wandb" in sys.modules:
            sys.modules["wandb"].finish()
