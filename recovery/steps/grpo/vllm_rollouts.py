"""GRPO's rollouts on vLLM, colocated or on a server.

TRL's own vLLM path is not used. It starts the engine in the checkpoint's precision, seeds it by
rank alone, and never learns whether new weights arrived. TRL still gathers and merges the weights.
"""

import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from typing import Any

import torch
from trl.generation.vllm_generation import VLLMGeneration

from data_gen.base.errors import StageFailed
from recovery.compute import ranks
from recovery.inference.draws import Draw
from recovery.inference.vllm_engine import LocalEngine
from recovery.inference.vllm_server import ServerEngine, claimed_server, weights_folder
from recovery.models.adapted import plain_and_adapters
from recovery.models.files import weight_shards
from recovery.training.models import DTYPES
from recovery.training.run import WORK, TrainingRun, derive_seed
from recovery.training.settings import Precision

# The mean gap in nats a token beyond which rounding is no explanation.
_LARGEST_GAP: dict[Precision, float] = {"fp32": 0.01, "bf16": 0.15}
# Enough for a steady mean. Checking every rollout would add a third to a step's work.
_ROLLOUTS_CHECKED = 32


class _Weights(VLLMGeneration):
    """TRL's walk over the weights, which gathers ZeRO-3 shards and merges LoRA out of place."""

    def _init_vllm(self) -> None:
        pass

    def named(self, dtype: torch.dtype) -> Iterator[tuple[str, torch.Tensor]]:
        # A copy, because vLLM holds on to a layer's parts after ZeRO-3 has released them.
        return ((name, weight.to(dtype, copy=True)) for name, weight in self._iter_named_params())


@contextmanager
def _engine(run: TrainingRun, longest_row: int) -> Iterator[Any]:
    servers = run.compute.vllm_servers
    if not servers:
        share = run.compute.vllm_memory_share
        yield LocalEngine.for_rollouts(run.model, run.precision, share, longest_row)
        return
    with ExitStack() as stack:
        claim = partial(claimed_server, servers, run.model, run.precision, run.logs)
        # All ranks ask in turn, since a long wait within one exchange would time out.
        while not (url := ranks.from_main(stack.enter_context(claim()) if ranks.is_main() else "")):
            time.sleep(2)
        plain, _ = plain_and_adapters(run.model)
        size = sum(shard.stat().st_size for shard in weight_shards(plain))
        folder = (
            weights_folder(url, run.out / WORK / "served", 2 * size) if ranks.is_main() else run.out
        )
        if ranks.is_main():
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield ServerEngine(url, folder)


class VllmRollouts:
    """A mix-in for GRPOTrainer, which then trains only within `serving`."""

    @contextmanager
    def serving(self: Any, run: TrainingRun, longest_row: int) -> Iterator[None]:
        self._run = run
        self._weights = _Weights(self.model, self.accelerator, self.processing_class)
        with _engine(run, longest_row) as self._engine:
            yield

    def _generate_single_turn(
        self: Any, prompt_ids: list[list[int]], *_: Any, **__: Any
    ) -> tuple[list[list[int]], list[list[float]], None]:
        # Also before the first step: a resumed run's engine starts with the arm's weights.
        self._engine.load_weights(self._weights.named(DTYPES[self._run.precision]))
        # Numbered across ranks, so their count changes no rollout's seed.
        first = ranks.rank() * len(prompt_ids)
        draws = [
            Draw(
                prompt,
                self.rule.sure_stops,
                self.limits[number - first],
                self.temperature,
                derive_seed(self._run.seed, "rollout", self.state.global_step, number),
            )
            for number, prompt in enumerate(prompt_ids, start=first)
        ]
        samples = self._engine.generate(draws)
        ids = self.cut([one.ids for one in samples])
        logprobs = [one.logprobs[: len(kept)] for one, kept in zip(samples, ids, strict=True)]
        return ids, logprobs, None

    def _generate_and_score_completions(self: Any, inputs: Any) -> dict[str, Any]:
        batch = super()._generate_and_score_completions(inputs)  # type: ignore[misc]
        gap, largest = _gap(self, batch), _LARGEST_GAP[self._run.precision]
        if not gap <= largest:
            raise StageFailed(
                f"vLLM and the trainer disagree at step {self.state.global_step + 1}: their "
                f"log-probabilities of the rollouts differ by {gap:.3g} nats a token, and "
                f"{self._run.precision} allows {largest}. The engine does not hold the trainer's "
                "weights. Let no other run use its server, or choose the engine transformers."
            )
        self._metrics["train"]["engine_gap"].append(gap)
        return batch


@torch.no_grad()
def _gap(trainer: Any, batch: dict[str, Any]) -> float:
    """The mean distance between the engine's and the trainer's log-probabilities, on all ranks."""
    count = len(batch["prompt_ids"])
    rows = torch.linspace(0, count - 1, min(count, _ROLLOUTS_CHECKED)).round().long()
    own, _, _ = trainer._get_per_token_logps_and_entropies(
        trainer.model,
        torch.cat([batch["prompt_ids"][rows], batch["completion_ids"][rows]], dim=1),
        torch.cat([batch["prompt_mask"][rows], batch["completion_mask"][rows]], dim=1),
        batch["completion_ids"].shape[1],
        batch_size=trainer.args.per_device_train_batch_size,
    )
    is_real = batch["completion_mask"][rows].bool()
    gaps = (own - batch["sampling_per_token_logps"][rows])[is_real].abs().tolist()
    everyone = list(chain.from_iterable(ranks.gather(gaps)))
    return sum(everyone) / len(everyone)
