"""The product's own training and probing, for a few steps on a small random model."""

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
from recovery.machine.checks import Workload
from recovery.machine.random_models import write_small_model
from recovery.packing.reader import Reader
from recovery.packing.tree import TokenTree
from recovery.steps.grpo import Grpo
from recovery.steps.grpo.trainer import make_trainer, train_grpo
from recovery.steps.sft import Sft
from recovery.training.models import DTYPES, load_model
from recovery.training.run import TrainingRun
from recovery.training.settings import Compute, Engine, Optimiser

# Around the sizes at which attention kernels change their tiling, and 64 modulo 128.
_LENGTHS = (1, 7, 59, 63, 64, 65, 128, 187, 192)
_GROUP_SIZE = 4


def arbitrary_rewards(step: Grpo) -> RolloutUse:
    """Random weights solve nothing, and groups of equal rewards would skip the update."""
    assert step.parts.rollouts
    return replace(step.parts.rollouts, reward=lambda _, rollout: sum(rollout.ids) % 2)


@contextmanager
def first_gradient() -> Iterator[list[torch.Tensor]]:
    """The list gets the gradient of the first optimiser step within."""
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
    workload: Workload
    folder: Path

    @cached_property
    def model(self) -> Path:
        """Made once for the folder, so that ranks find what an earlier check wrote."""
        folder = self.folder / "small"
        is_made = (folder / "tokenizer_config.json").is_file()
        return folder if is_made else write_small_model(folder, self.workload.config)

    @cached_property
    def examples(self) -> list[Example]:
        """Some begin alike, as prompts with the same shots do."""
        rng = random.Random(0)
        start = "".join(rng.choices("abcdefgh 0123456789", k=40))
        texts = [start * (n % 2) + "".join(rng.choices("abc 0123456789", k=n)) for n in _LENGTHS]
        prompts = [text[:n] for text, n in zip(texts, _LENGTHS, strict=True)]
        return [Example(text, f" {len(text)}", [str(len(text))], []) for text in prompts]

    def compute(self, **changes: Any) -> Compute:
        """Passes are small, so that a step takes several."""
        small = {"micro_batch_tokens": 600, "trackers": (), "vllm_servers": (), "kernels": "eager"}
        return self.workload.compute.model_copy(
            update=small | {"plain_paths": (), "gpu_paths": ()} | changes
        )

    def run(
        self, name: str, compute: Compute, model: Path | None = None, **changes: Any
    ) -> TrainingRun:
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
        model = load_language_model(self.model, compute.precision, engine, compute)
        requests = [Request(one.prompt, [one.completion, " 12", " 13"]) for one in self.examples]
        return model.respond(requests, 6, lambda _: None)

    @torch.no_grad()
    def decoded(self, *, is_training: bool) -> tuple[list[Response], list[Response]]:
        """The scores of given tokens, decoded on static buffers and in plain passes."""
        dtype = DTYPES[self.compute().precision]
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
            logits = torch.cat([some for _, some in reader.logits(tips)])
            scores.append(logits.log_softmax(-1)[:, token])
            return dict.fromkeys(paths, token)

        def plain(ids: list[int]) -> torch.Tensor:
            logits = model(input_ids=torch.tensor([ids + given[:-1]], device=device())).logits[0]
            return logits[-len(given) :].float().log_softmax(-1)[range(len(given)), given]

        with torch.autocast(device(), dtype, enabled=is_training and dtype != torch.float32):
            reader.write_on(starts, choose, lambda _, ids: len(ids) == len(given))
            sides = torch.stack(scores, 1), torch.stack(list(map(plain, prompts)))
        fast, slow = ([Response("", False, tuple(row)) for row in one.tolist()] for one in sides)
        return fast, slow

    def sft(self, run: TrainingRun, steps: int = 1) -> None:
        posttrain(run, Schedule(10**9, None, [self.examples] * steps), Sft())

    def grpo(
        self, run: TrainingRun, steps: int = 1, replayed: list[Any] | None = None
    ) -> list[Any]:
        """Each step's rollouts. They are drawn, unless an earlier run's are `replayed`."""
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
