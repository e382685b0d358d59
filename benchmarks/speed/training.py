"""GRPO, SFT and pretraining, by us and by stock TRL. The clock covers `Trainer.train` alone."""

import json
import shutil
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import numpy as np
import torch
from datasets import Dataset
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, Trainer, TrainerCallback, set_seed
from trl import GRPOTrainer, SFTConfig, SFTTrainer

from benchmarks.speed.measuring import Measurement, timed
from data_gen.examples import training_examples
from data_gen.problems import ProblemSettings
from recovery.compute.cpu_memory import reusing_memory
from recovery.cures.schedule import Rollouts, Schedule, encode_example
from recovery.cures.stages import posttrain
from recovery.inference import rollouts
from recovery.models.files import ADAPTER_WEIGHTS
from recovery.steps.grpo import Grpo, shared_prompts
from recovery.steps.grpo import trainer as grpo_trainer
from recovery.tokens.vocabulary import Vocabulary
from recovery.training import loop
from recovery.training.adapters import with_new_adapter
from recovery.training.cpu_loss import IGNORED
from recovery.training.loop import OfflineMixin, trainer_arguments
from recovery.training.models import DTYPES, compile_layers
from recovery.training.rows import ExampleSteps, TokenRow
from recovery.training.run import TrainingRun
from recovery.training.settings import Compute, Lora, Optimiser
from recovery.training.supervised import train_supervised

SHOTS, GROUP, SPARE_TOKENS = 4, 8, 2


@dataclass(frozen=True)
class TrainingCase:
    """Every side trains this model on the same rows or problems, and writes into `scratch`."""

    model: Path
    scratch: Path
    steps: int
    # A step has so many problems, or rows of text.
    per_step: int
    compute: Compute
    problems: ProblemSettings = field(default_factory=ProblemSettings)
    # With a length, supervised training is pretraining on random text, and otherwise it is SFT.
    sequence_length: int | None = None
    # So many of the steps are left off the clock, since kernels are compiled and chosen in them.
    warm_up: int = 0
    # Worked examples make up most of a step's time, so a slow machine warms up without them.
    warm_up_shots: int = SHOTS
    lora: Lora | None = None

    def using(self, **changes):
        """Return this case with other settings of `compute`."""
        return replace(self, compute=self.compute.model_copy(update=changes))

    def run(self, name):
        shutil.rmtree(self.scratch / name, ignore_errors=True)
        (self.scratch / name).mkdir()
        return TrainingRun(
            name=name,
            model=self.model,
            out=self.scratch / name,
            logs=self.scratch,
            # The peers have plain Adam, so we take it too.
            optimiser=Optimiser(table_epsilon=1e-8, warmup_share=0),
            learning_rate=1e-5,
            seed=0,
            precision=self.compute.precision,
            compute=self.compute,
            lora=self.lora,
            progress=lambda *_: None,
        )

    def schedule(self, rollouts):
        def steps(count, shots, seed):
            examples = training_examples(
                self.problems, shots=shots, wordings="probe", stem_share=0, seed=seed
            )
            return [list(islice(examples, self.per_step)) for _ in range(count)]

        first = steps(self.warm_up, self.warm_up_shots, seed=1)
        return Schedule(10**9, rollouts, first + steps(self.steps - self.warm_up, SHOTS, seed=0))

    def rows(self):
        if self.sequence_length is None:
            vocabulary, steps = Vocabulary.load(self.model), self.schedule(None).steps
            return ExampleSteps([[encode_example(one, vocabulary) for one in s] for s in steps])
        return _RandomText(self)


class _RandomText:
    def __init__(self, case):
        self.most_rows, self.longest_row = case.per_step, case.sequence_length
        self.last_row = self.longest_row
        self.tokens = [self.most_rows * self.longest_row] * case.steps
        self.size = Vocabulary.load(case.model).size

    def rows(self, step):
        shape = self.most_rows, self.longest_row
        return [
            TokenRow(ids, 1) for ids in np.random.default_rng(step).integers(self.size, size=shape)
        ]


@contextmanager
def _clock(case, *, saves=False):
    """Time the steps after the warm-up, from the first one's start to the end of training."""
    measured, running, train = Measurement(), ExitStack(), Trainer.train

    class Starter(TrainerCallback):
        def on_train_begin(self, args, state, control, **_):
            self.on_step_end(args, state, control)

        def on_step_end(self, args, state, control, **_):
            if state.global_step == case.warm_up:
                running.enter_context(timed(measured))

    def timed_train(trainer, *arguments, **options):
        trainer.add_callback(Starter())
        with running:
            return train(trainer, *arguments, **options)

    with ExitStack() as patches:
        patches.enter_context(patch.object(Trainer, "train", timed_train))
        if not saves:
            patches.enter_context(patch.object(loop, "save_weights"))
            patches.enter_context(patch.object(loop, "finish_folder"))
        yield measured


class _StockTrainer(OfflineMixin, SFTTrainer):
    pass


def _stock_model(case):
    """Load the peer's model. Under LoRA its frozen weights are in the precision of its passes."""
    dtype = DTYPES[case.compute.precision] if case.lora else torch.float32
    model = AutoModelForCausalLM.from_pretrained(case.model, dtype=dtype, use_kernels=False)
    if not case.lora:
        return model
    # The adapter then starts as ours does.
    set_seed(0)
    model = with_new_adapter(model, case.lora)
    for module in model.modules():
        # Autocast does this work, and PEFT's own cast would make a second copy of each input.
        module.cast_input_dtype_enabled = False
    return model


def our_supervised(case):
    """Train by our own SFT or pretraining. The output is the last loss."""
    steps = case.rows()
    with _clock(case) as measured:
        rows = train_supervised(case.run("ours"), Vocabulary.load(case.model), steps)
    measured.tokens, measured.output = sum(steps.tokens[case.warm_up :]), rows[-1]["loss"]
    return measured


def stock_supervised(case, padding_free):
    """Train SFTTrainer on the same tokenized rows, with no recomputation and a fused optimiser."""
    steps = case.rows()
    rows = [
        {"input_ids": list(row.ids), "labels": [IGNORED] * row.context + list(row.predicted)}
        for step in range(case.steps)
        for row in sorted(steps.rows(step), key=lambda row: len(row.ids))
    ]
    room = max(1, case.compute.micro_batch_tokens // steps.longest_row)
    size = max(n for n in range(1, room + 1) if case.per_step % n == 0)
    config = SFTConfig(
        **trainer_arguments(case.run("stock"), case.steps),
        per_device_train_batch_size=size,
        gradient_accumulation_steps=case.per_step // size,
        train_sampling_strategy="sequential",
        padding_free=padding_free,
        max_length=None,
        use_liger_kernel=case.compute.kernels == "liger",
    )
    model = _stock_model(case)
    if case.compute.kernels == "compile":
        compile_layers(model)
    trainer = _StockTrainer(
        model=model,
        args=config,
        train_dataset=Dataset.from_list(rows),
        processing_class=Vocabulary.load(case.model).for_transformers(),
    )
    with _clock(case) as measured, reusing_memory(config.device.type):
        trainer.train()
    measured.tokens = sum(steps.tokens[case.warm_up :])
    # The last entry is the run's summary.
    measured.output = trainer.state.log_history[-2]["loss"]
    return measured


def _coin(self, example, rollout):
    return sum(rollout.ids) % 2


def _grpo(case, name, *, tosses):
    """With `tosses` the reward is a coin, for a model that never gets an answer right."""
    run, method = case.run(name), Grpo(problems_per_step=case.per_step, group_size=GROUP)
    with _clock(case, saves=not tosses) as measured, ExitStack() as patches:
        if tosses:
            patches.enter_context(patch.object(Grpo, "reward", _coin))
        facts = posttrain(run, case.schedule(Rollouts(GROUP, SPARE_TOKENS)), method)
    lines = (run.out / "metrics.jsonl").read_text().splitlines()
    steps = list(map(json.loads, lines))
    totals = [0, *(step["tokens"] for step in steps)]
    mixed = fmean(step["mixed_groups"] for step in steps[case.warm_up :])
    measured.tokens = totals[-1] - totals[case.warm_up]
    measured.output = facts | {"mixed_groups": mixed}
    return measured


def our_grpo(case, *, tosses=False):
    """Train by our own GRPO, and keep the rollouts for `stock_grpo`."""
    steps, sample = [], shared_prompts.sample

    def record(*arguments):
        steps.append(sample(*arguments))
        return steps[-1]

    with patch.object(shared_prompts, "sample", record):
        measured = _grpo(case, "ours", tosses=tosses)
    (case.scratch / "ours.json").write_text(json.dumps(steps))
    return measured


def stock_grpo(case, *, tosses=False):
    """Train GRPOTrainer with our settings. It draws its own rollouts, and then trains on ours."""
    steps = iter(json.loads((case.scratch / "ours.json").read_text()))
    generate = GRPOTrainer._generate_single_turn

    def replay(*arguments, **options):
        generate(*arguments, **options)
        return next(steps), None, None

    with (
        patch.object(grpo_trainer, "load_trainable", lambda *_: _stock_model(case)),
        # Stock TRL would stop at any line end, and must not be slowed by writing past one.
        patch.object(rollouts, "textless_ids", rollouts.stop_ids),
        patch.object(GRPOTrainer, "_generate_single_turn", replay),
    ):
        return _grpo(case, "stock", tosses=tosses)


def weight_gaps(case):
    """Say how far our GRPO's weights are from the peer's, and from the start."""
    file = ADAPTER_WEIGHTS if case.lora else "model.safetensors"
    own = load_file(next((case.scratch / "ours/model").rglob(file)))

    def gaps_to(folder):
        other = load_file(next(folder.rglob(file)))
        gaps = torch.cat([(own[name] - other[name]).abs().flatten() for name in own])
        return f"{gaps.max():.1e}, {gaps.mean():.1e}, {int((gaps > 1e-6).sum()):,}"

    moved = "" if case.lora else f", {gaps_to(case.model)} from the start"
    return (
        "the weights' largest difference, mean difference and count over 1e-6: "
        f"{gaps_to(case.scratch / 'stock/model')} between the two{moved}"
    )


def flops_per_token(model, sequence_length):
    """Count the weights' products and the causal half of attention's, forward and backward."""
    config = AutoConfig.from_pretrained(model)
    with torch.device("meta"):
        layers = AutoModelForCausalLM.from_config(config).modules()
    weights = sum(one.weight.numel() for one in layers if isinstance(one, torch.nn.Linear))
    return 6 * weights + 6 * config.num_hidden_layers * config.hidden_size * sequence_length
