"""Running a TRL trainer to the end: metrics, checkpoints, clean stops and the saved model.

The trainer keeps its own loop. Beyond it, checkpoints go by time and not by updates, a stop signal
waits for one, and every update is seeded anew, so that a resumed run equals an unbroken one.
"""

import math
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import transformers
from accelerate.state import AcceleratorState
from transformers.trainer_callback import PrinterCallback, TrainerCallback

from data_gen.base.errors import InputError, StageFailed
from data_gen.base.files import write_lines
from recovery.compute import ranks, stops
from recovery.compute.cpu_memory import reusing_memory
from recovery.compute.devices import on_gpu
from recovery.training.models import unwrapped
from recovery.training.resume_points import ResumePoints, metrics_at
from recovery.training.rounding import spread_masters, sum_gradients_in_fp32
from recovery.training.run import ADAM_BETAS, WORK, Metrics, TrainingRun, derive_seed
from recovery.training.saving import finish_folder, save_weights
from recovery.training.trackers import closing_trackers, point_trackers
from recovery.training.trained_layers import set_tables_apart, tables

# It takes the trainer's state and its log of an update, and gives `tokens` and any further metrics.
Measure = Callable[[Any, dict[str, Any]], Metrics]


def trainer_arguments(run: TrainingRun, updates: int) -> dict[str, Any]:
    """Ready the process for a new trainer, and return the arguments that all of TRL's configs take.

    TRL's defaults suit other work, so all that matters here is set.
    """
    # The recipe's precision is in the fingerprint, so it overrules the launcher's.
    os.environ.pop("ACCELERATE_MIXED_PRECISION", None)
    # An earlier stage's state would refuse a second DeepSpeed engine. The process group stays.
    AcceleratorState._reset_state()
    point_trackers(run)
    # The versions of transformers that we support have two names for this argument.
    has_new_name = hasattr(transformers.TrainingArguments, "activation_checkpointing")
    recompute = "activation_checkpointing" if has_new_name else "gradient_checkpointing"
    return {
        "output_dir": str(run.out / WORK),
        "run_name": run.name,
        "max_steps": updates,
        "learning_rate": run.learning_rate,
        "lr_scheduler_type": "cosine",
        "warmup_steps": int(run.optimiser.warmup_share * updates),
        "optim": "adamw_torch_fused",
        "adam_beta1": ADAM_BETAS[0],
        "adam_beta2": ADAM_BETAS[1],
        "weight_decay": run.optimiser.weight_decay,
        "max_grad_norm": run.longest_gradient,
        "seed": run.seed,
        "bf16": run.has_bf16_passes,
        "use_cpu": not on_gpu(),
        recompute: run.compute.activation_checkpointing,
        "average_tokens_across_devices": True,
        "accelerator_config": {"use_configured_state": ranks.world_size() > 1},
        "dataloader_pin_memory": False,
        "remove_unused_columns": False,
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "save_strategy": "no",
        "report_to": list(run.compute.trackers),
        "disable_tqdm": True,
    }


class OfflineMixin:
    """This mix-in keeps TRL's trainers from calling the hub and from writing model cards."""

    def _send_telemetry(self) -> None:
        pass

    def create_model_card(self, *arguments: Any, **options: Any) -> None:
        pass


class TableOptionsMixin:
    """This mix-in for TRL's trainers gives the tables optimiser settings of their own."""

    table_options: Mapping[str, float] = {}

    def create_optimizer(self: Any, *arguments: Any) -> Any:
        is_new = self.optimizer is None
        optimiser = super().create_optimizer(*arguments)  # type: ignore[misc]
        if is_new:
            set_tables_apart(optimiser, tables(unwrapped(self.model)), self.table_options)
        return optimiser


def train(trainer: Any, run: TrainingRun, measure: Measure, total_tokens: int) -> list[Metrics]:
    """Leave model/, checkpoints/ and metrics.jsonl in `run.out`, and return the metrics.

    A run that was stopped goes on from its last resume point. `total_tokens` serves the display.
    """
    _check_launch(trainer, run)
    sum_gradients_in_fp32(trainer)
    points = ResumePoints(run.out / WORK, _sharding(trainer))
    checkpoint = ranks.from_main(points.last())
    metrics = metrics_at(checkpoint) if checkpoint else []
    _align_special_ids(trainer)
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(_Keeper(trainer, run, points, measure, total_tokens, metrics))
    with stops.postponed(), closing_trackers(run), reusing_memory(trainer.args.device.type):
        trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)
    if len(metrics) < (updates := trainer.args.max_steps):
        stops.stop_if_asked()
        raise StageFailed(f"the trainer ended after {len(metrics)} of {updates} steps")
    save_weights(trainer, run, run.out / WORK / "model")
    if ranks.is_main():
        finish_folder(run, run.out / WORK / "model", run.out / "model")
        for number, update in enumerate(run.checkpoint_steps, start=1):
            finish_folder(run, _weights_after(run, update), run.out / f"checkpoints/{number}")
        write_lines(run.out / "metrics.jsonl", metrics)
    return metrics


def _align_special_ids(trainer: Any) -> None:
    """The trainer would do the same, with a warning that reads like a fault."""
    tokenizer = trainer.processing_class
    for config in (trainer.model.config, trainer.model.generation_config):
        config.pad_token_id, config.bos_token_id = tokenizer.pad_token_id, tokenizer.bos_token_id
        stops = getattr(config, "eos_token_id", None)
        stops = stops if isinstance(stops, list) else [stops]
        if tokenizer.eos_token_id not in stops:
            config.eos_token_id = [tokenizer.eos_token_id, *(n for n in stops if n is not None)]


def _check_launch(trainer: Any, run: TrainingRun) -> None:
    if (trainer.accelerator.mixed_precision == "bf16") != run.has_bf16_passes:
        raise InputError(
            f"compute.precision is {run.precision}, but the DeepSpeed config sets "
            f"{trainer.accelerator.mixed_precision!r}. Leave precision out of that config."
        )
    if trainer.args.n_gpu > 1:
        raise StageFailed("one process sees several GPUs. Give it one, with CUDA_VISIBLE_DEVICES.")


def _sharding(trainer: Any) -> str:
    processes = f"{ranks.world_size()} process(es)"
    plugin = trainer.accelerator.state.deepspeed_plugin
    return f"{processes} on ZeRO-{plugin.zero_stage}" if plugin else processes


def _weights_after(run: TrainingRun, update: int) -> Path:
    return run.out / WORK / f"step-{update}"


class _Keeper(TrainerCallback):
    """It seeds each update, appends its line to `metrics`, and decides when to save and to stop."""

    def __init__(
        self,
        trainer: Any,
        run: TrainingRun,
        points: ResumePoints,
        measure: Measure,
        total_tokens: int,
        metrics: list[Metrics],
    ) -> None:
        self.trainer, self.run, self.points = trainer, run, points
        self.measure, self.total_tokens, self.metrics = measure, total_tokens, metrics
        self.saved_at = time.monotonic()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # On one process, an adapter is kept in fp32 throughout.
        is_rounded = self.run.lora is None or self.trainer.is_deepspeed_enabled
        if self.run.precision == "bf16" and is_rounded and not state.global_step:
            spread_masters(self.trainer, self.run.seed)
        if self.run.compute.activation_checkpointing and not self.trainer.is_deepspeed_enabled:
            # transformers asks for a gradient at frozen embeddings, which nothing would read.
            unwrapped(self.trainer.model).disable_input_require_grads()

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # An update's randomness then depends on nothing before it, so a resume draws the same.
        transformers.set_seed(derive_seed(self.run.seed, state.global_step, ranks.rank()))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        is_due = time.monotonic() - self.saved_at >= 60 * self.run.compute.checkpoint_minutes
        # The ranks must act as one, though each has its own clock and may get a signal alone.
        signals, dues = zip(*ranks.gather((stops.asked(), is_due)), strict=True)
        is_stopping = any(signals)
        if is_stopping:
            stops.ask(max(signals))
        if state.global_step < state.max_steps:
            control.should_save = self.run.resume_points > 0 and (is_stopping or any(dues))
            control.should_training_stop = is_stopping

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        # The summary at the end of training is logged too, and has no `loss`.
        if "loss" not in logs:
            return
        update = state.global_step
        # The log comes before the save, so broken weights never replace a good checkpoint.
        if not math.isfinite(logs["loss"]) or not math.isfinite(logs.get("grad_norm") or 0):
            raise StageFailed(
                f"the loss or its gradient is not finite at step {update}. If the loss had been "
                f"rising, try a learning rate below {self.run.learning_rate:g}. Otherwise a kernel "
                "may be at fault: run `recovery doctor` with this recipe."
            )
        usual = {"step": update, "loss": logs["loss"], "learning_rate": logs["learning_rate"]}
        self.metrics.append(usual | self.measure(state, logs))
        self.run.progress(int(self.metrics[-1]["tokens"]), self.total_tokens)
        if update in self.run.checkpoint_steps:
            save_weights(self.trainer, self.run, _weights_after(self.run, update))

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        ranks.barrier()
        if ranks.is_main():
            self.points.mark_whole(state.global_step, self.metrics)
            self.points.keep_last(self.run.resume_points)
        # A launcher kills every rank once one of them exits.
        ranks.barrier()
        self.saved_at = time.monotonic()
