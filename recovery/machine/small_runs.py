"""The product's own training and probing, for a few updates on a small random model."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from data_gen.examples import Example
from evals.language_model import Request, Response
from recovery.compute.devices import device
from recovery.cures.parts import RolloutUse
from recovery.cures.schedule import Rollouts, Schedule
from recovery.cures.stages import posttrain, prepared
from recovery.inference.engines import load_language_model
from recovery.machine.random_models import write_small_model
from recovery.machine.workload import Workload
from recovery.packing.reader import Reader
from recovery.packing.tree import TokenTree
from recovery.steps.grpo import Grpo
from recovery.steps.grpo.trainer import make_trainer, train_grpo
from recovery.steps.sft import Sft
from recovery.training.models import DTYPES, load_model
from recovery.training.run import TrainingRun
from recovery.training.settings import Compute, Engine, Optimiser, Precision

# These lengths lie around those at which attention kernels change their tiling. Some are 64 modulo
# 128, and so end in half a tile.
_LENGTHS = (1, 7, 59, 63, 64, 65, 128, 187, 192)
_GROUP_SIZE = 4


def arbitrary_rewards(step: Grpo) -> RolloutUse:
    """Return the step's rollouts with rewards that differ by chance.

    Random weights solve nothing, and groups of equal rewards would skip the update.
    """
    assert step.parts.rollouts
    return replace(step.parts.rollouts, reward=lambda _, rollout: sum(rollout.ids) % 2)


@contextmanager
def first_gradient() -> Iterator[list[torch.Tensor]]:
    """Yield a list that gets the gradient of the first update within, as one flat tensor."""
    found: list[torch.Tensor] = []

    def keep(optimiser: Any, *_: Any) -> None:
        weights = [weight for group in optimiser.param_groups for weight in group["params"]]
        if not found:
            found.append(torch.cat([w.grad.flatten().cpu() for w in weights if w.grad is not None]))

    hook = register_optimizer_step_pre_hook(keep)
    try:
        yield found
    finally:
        hook.remove()


@dataclass
class SmallRuns:
    """It makes a small model of the workload's family in `folder`, and probes and trains it."""

    workload: Workload
    folder: Path

    @property
    def family(self) -> str:
        return self.workload.config["model_type"]

    @property
    def precision(self) -> Precision:
        return self.workload.compute.precision

    @cached_property
    def model(self) -> Path:
        """The model is written once for the folder, so that ranks find an earlier check's."""
        folder = self.folder / "small"
        is_made = (folder / "tokenizer_config.json").is_file()
        return folder if is_made else write_small_model(folder, self.workload.config)

    @cached_property
    def examples(self) -> list[Example]:
        """The examples of odd lengths begin alike, as prompts with the same shots do."""
        rng = random.Random(0)
        shared_start = "".join(rng.choices("abcdefgh 0123456789", k=40))
        examples = []
        for length in _LENGTHS:
            text = "".join(rng.choices("abc 0123456789", k=length))
            if length % 2:
                text = shared_start + text
            examples.append(Example(text[:length], f" {length}", [str(length)], []))
        return examples

    def compute(self, **changes: Any) -> Compute:
        """Return the recipe's `compute` with the fast paths alone, and then with the changes."""
        usual = {
            # Passes are small, so that an update takes several.
            "micro_batch_tokens": 600,
            "trackers": (),
            "vllm_servers": (),
            "kernels": "eager",
            "plain_paths": (),
            "gpu_paths": (),
        }
        return self.workload.compute.model_copy(update=usual | changes)

    def run(
        self, name: str, compute: Compute, model: Path | None = None, **changes: Any
    ) -> TrainingRun:
        """Describe a training run in the subfolder `name`, by default of the small model."""
        (self.folder / name).mkdir(exist_ok=True)
        run = TrainingRun(
            name=name,
            model=model or self.model,
            out=self.folder / name,
            logs=self.folder,
            optimiser=Optimiser(warmup_share=0),
            learning_rate=1e-3,
            seed=0,
            precision=compute.precision,
            compute=compute,
            progress=lambda done, total: None,
            lora=self.workload.lora,
            # Clipping would hide a gradient of the wrong scale.
            longest_gradient=1e9,
        )
        return replace(run, **changes)

    def probe(self, compute: Compute, engine: Engine = "transformers") -> list[Response]:
        """Complete each example's prompt, and score three candidates for it."""
        model = load_language_model(self.model, compute.precision, engine, compute)
        requests = [Request(one.prompt, [one.completion, " 12", " 13"]) for one in self.examples]
        return model.respond(requests, 6, lambda _: None)

    @torch.no_grad()
    def decoded(self, *, is_training: bool) -> tuple[list[Response], list[Response]]:
        """Return the scores of given tokens, as decoded on static buffers and in plain passes.

        In training the weights are fp32, and only the passes have the recipe's precision.
        """
        dtype = DTYPES[self.precision]
        model = load_model(
            self.model, torch.float32 if is_training else dtype, gpu_paths=["static_decoding"]
        ).to(device())
        prompts = [list(one.prompt.encode()) for one in self.examples]
        given, tree = [7, 11, 13, 17, 19], TokenTree()
        starts = [tree.extend([], ids) for ids in prompts]
        reader = Reader(model, tree)
        scores: list[torch.Tensor] = []

        def choose(paths: dict[int, list[int]]) -> dict[int, int]:
            token, tips = given[len(scores)], [path[-1] for path in paths.values()]
            logits = torch.cat([some for _, some in reader.logits(tips)])  # [prompts, vocabulary]
            scores.append(logits.log_softmax(-1)[:, token])
            return dict.fromkeys(paths, token)

        def plain(ids: list[int]) -> torch.Tensor:
            row = torch.tensor([ids + given[:-1]], device=device())
            logits = model(input_ids=row).logits[0, -len(given) :]  # [given, vocabulary]
            return logits.float().log_softmax(-1)[range(len(given)), given]

        with torch.autocast(device(), dtype, enabled=is_training and dtype != torch.float32):
            reader.write_on(starts, choose, lambda _, ids: len(ids) == len(given))
            fast = torch.stack(scores, 1)  # [prompts, given]
            slow = torch.stack([plain(ids) for ids in prompts])  # [prompts, given]
        return _as_responses(fast), _as_responses(slow)

    def sft(self, run: TrainingRun, steps: int = 1) -> None:
        """Train by SFT for `steps` updates, each on all of the examples."""
        posttrain(run, Schedule(10**9, None, [self.examples] * steps), Sft())

    def grpo(
        self, run: TrainingRun, steps: int = 1, replayed: list[Any] | None = None
    ) -> list[Any]:
        """Train by GRPO, and return each update's rollouts, for a later run to have `replayed`."""
        schedule = Schedule(10**9, Rollouts(_GROUP_SIZE, 1), [self.examples[1:]] * steps)
        training = prepared(run, schedule, Grpo())
        trainer = make_trainer(training, arbitrary_rewards(Grpo()))
        draw = trainer._generate_single_turn
        drawn: list[Any] = []

        def noted(*arguments: Any, **options: Any) -> Any:
            found = draw(*arguments, **options)
            drawn.append(replayed[len(drawn)] if replayed else found)
            return drawn[-1]

        trainer._generate_single_turn = noted
        train_grpo(trainer, training)
        return drawn


def _as_responses(logprobs: torch.Tensor) -> list[Response]:
    return [Response("", False, tuple(row)) for row in logprobs.tolist()]
