"""What defines one training run, whichever trainer carries it out."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from recovery.compute import devices, ranks
from recovery.training.settings import Compute, Engine, Lora, Optimiser, Precision, TrainedLayers

# This scratch folder lies within a stage's own, and is removed when the stage is complete.
WORK = "work"
ADAM_BETAS = 0.9, 0.95
_ADAM_EPSILON = 1e-8

# This is an update's line in metrics.jsonl. Each kind of training adds figures of its own to
# `step`, `loss`, `learning_rate` and `tokens`, which counts from the run's start.
Metrics = dict[str, float]


@dataclass(frozen=True)
class TrainingRun:
    """A run starts from the folder `model`, and writes into `out`. Trackers write into `logs`."""

    name: str
    model: Path
    out: Path
    logs: Path
    optimiser: Optimiser
    learning_rate: float
    seed: int
    precision: Precision
    compute: Compute
    # It takes the tokens done and the tokens in all.
    progress: Callable[[int, int], None]
    engine: Engine = "transformers"
    lora: Lora | None = None
    # The model is also kept after these updates, as checkpoints/1, checkpoints/2 and so on.
    checkpoint_steps: tuple[int, ...] = ()
    # So many points to resume from are kept. With none, a stopped run starts again.
    resume_points: int = 2
    # A longer gradient is scaled down to this length.
    longest_gradient: float = 1.0

    @property
    def has_bf16_passes(self) -> bool:
        """A CPU without bf16 products trains an adapter in fp32, which differs only in rounding."""
        is_widened = self.lora and ranks.world_size() == 1 and not devices.has_bf16_products()
        return self.precision == "bf16" and not is_widened

    @property
    def layers(self) -> TrainedLayers:
        """A step that has no keys for its layers trains them all."""
        return self.optimiser if isinstance(self.optimiser, TrainedLayers) else TrainedLayers()

    def table_options(self, predicted_tokens: float) -> dict[str, float]:
        """Return the tables' own optimiser options, for a run that predicts so many tokens.

        Adam scales any steady gradient up to a full step, so a token that the text lacks would be
        driven down for as long as the run lasts. But the text only shows that its probability is
        under about one in `predicted_tokens`. Its gradient is about that probability, so with
        this epsilon it all but stops there.
        """
        one_token = 1 / max(predicted_tokens, 1)
        epsilon = self.optimiser.table_epsilon or max(one_token, _ADAM_EPSILON)
        options = {}
        if epsilon != _ADAM_EPSILON:
            options["eps"] = epsilon
        if self.layers.table_learning_rate:
            options["lr"] = self.layers.table_learning_rate
        return options


def derive_seed(*parts: object) -> int:
    """Hash the parts into a 31-bit seed. Adding to a seed instead would make streams overlap."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4]) >> 1


def checkpoint_steps(steps: int, checkpoints: int) -> tuple[int, ...]:
    """Return half the updates, a quarter and so on, rising. They lie evenly on a log axis."""
    return tuple(max(1, steps >> halvings) for halvings in range(checkpoints, 0, -1))
