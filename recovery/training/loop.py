"""Running a TRL trainer to the end: metrics, checkpoints, clean stops and the saved model."""

import json
import math
import os
import shutil
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import transformers
from accelerate.state import AcceleratorState
from transformers.trainer_callback import PrinterCallback, TrainerCallback

from data_gen.base.errors import InputError, StageFailed
from data_gen.base.files import flush_to_disk, write_atomically, write_lines
from recovery.compute import ranks, stops
from recovery.compute.cpu_memory import reusing_memory
from recovery.compute.devices import on_gpu
from recovery.training.models import unwrapped
from recovery.training.parts import set_tables_apart, tables
from recovery.training.rounding import spread_masters, sum_gradients_in_fp32
from recovery.training.run import WORK, TrainingRun, derive_seed
from recovery.training.saving import finish_folder, save_weights
from recovery.training.trackers import closing_trackers, point_trackers

# The trainer writes checkpoints in place, so only one that holds this file is whole.
_WHOLE = "whole.json"

Row = dict[str, float]
# From the trainer's state and its log of a step, the step's cumulative `tokens` and any extras.
Measure = Callable[[Any, dict[str, Any]], Row]


def trainer_arguments(run: TrainingRun, steps: int) -> dict[str, Any]:
    """TRL's defaults suit other work, so all that matters here is set."""
    # The recipe's precision is in the fingerprint, so it overrules the launcher's.
    os.environ.pop("ACCELERATE_MIXED_PRECISION", None)
    # An earlier stage's state would refuse a second DeepSpeed engine. The process group stays.
    AcceleratorState._reset_state()
    point_trackers(run)
    has_new_name = hasattr(transformers.TrainingArguments, "activation_checkpointing")
    recompute = "activation_checkpointing" if has_new_name else "gradient_checkpointing"
    return {
        "output_dir": str(run.out / WORK),
        "run_name": run.name,
        "max_steps": steps,
        "learning_rate": run.learning_rate,
        "lr_scheduler_type": "cosine",
        "warmup_steps": int(run.optimiser.warmup_share * steps),
        "optim": "adamw_torch_fused",
        "adam_beta1": 0.9,
        "adam_beta2": 0.95,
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


class Offline:
    """A mix-in for TRL's trainers, which otherwise call the hub and write model cards."""

    def _send_telemetry(self) -> None:
        pass

    def create_model_card(self, *arguments: Any, **options: Any) -> None:
        pass


class TablesApart:
    """A mix-in for TRL's trainers, which gives the tables optimiser settings of their own."""

    table_options: Mapping[str, float] = {}

    def create_optimizer(self: Any, *arguments: Any) -> Any:
        is_new = self.optimizer is None
        optimiser = super().create_optimizer(*arguments)  # type: ignore[misc]
        if is_new:
            set_tables_apart(optimiser, tables(unwrapped(self.model)), self.table_options)
        return optimiser


def train(trainer: Any, run: TrainingRun, measure: Measure, total_tokens: int) -> list[Row]:
    """Leaves model/, checkpoints/ and metrics.jsonl in `run.out`, and returns the metrics."""
    if (trainer.accelerator.mixed_precision == "bf16") != run.has_bf16_passes:
        raise InputError(
            f"compute.precision is {run.precision}, but the DeepSpeed config sets "
            f"{trainer.accelerator.mixed_precision!r}. Leave precision out of that config."
        )
    if trainer.args.n_gpu > 1:
        raise StageFailed("one process sees several GPUs. Give it one, with CUDA_VISIBLE_DEVICES.")
    sum_gradients_in_fp32(trainer)
    checkpoint = ranks.from_main(_last_whole_checkpoint(run.out / WORK, _sharding(trainer)))
    rows = json.loads((checkpoint / _WHOLE).read_text())["rows"] if checkpoint else []
    keeper = _Keeper(trainer, run, measure, total_tokens, rows)
    # The trainer would do the same, with a warning that reads like a fault.
    for config in (trainer.model.config, trainer.model.generation_config):
        config.pad_token_id = trainer.processing_class.pad_token_id
        config.bos_token_id = trainer.processing_class.bos_token_id
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(keeper)
    with stops.postponed(), closing_trackers(run), reusing_memory(trainer.args.device.type):
        trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    if len(rows) < trainer.args.max_steps:
        stops.stop_if_asked()
        raise StageFailed(f"the trainer ended after {len(rows)} of {trainer.args.max_steps} steps")
    save_weights(trainer, run, run.out / WORK / "model")
    if ranks.is_main():
        finish_folder(run, run.out / WORK / "model", run.out / "model")
        for number, step in enumerate(run.checkpoint_steps, start=1):
            finish_folder(run, run.out / WORK / f"step-{step}", run.out / f"checkpoints/{number}")
        write_lines(run.out / "metrics.jsonl", rows)
    return rows


def _sharding(trainer: Any) -> str:
    plugin = trainer.accelerator.state.deepspeed_plugin
    return f"{ranks.world_size()} process(es)" + (f" on ZeRO-{plugin.zero_stage}" if plugin else "")


def _last_whole_checkpoint(work: Path, sharding: str) -> Path | None:
    whole = _whole_checkpoints(work)
    # Optimiser shards and random states belong to one way of sharing the work.
    if whole and (saved := json.loads((whole[-1] / _WHOLE).read_text())["sharding"]) != sharding:
        raise StageFailed(
            f"{whole[-1]} was saved by {saved}, and this is {sharding}. Resume as before, "
            f"or delete {work} to start this stage again."
        )
    return whole[-1] if whole else None


def _whole_checkpoints(work: Path) -> list[Path]:
    folders = [marker.parent for marker in work.glob(f"checkpoint-*/{_WHOLE}")]
    return sorted(folders, key=lambda folder: int(folder.name.removeprefix("checkpoint-")))


class _Keeper(TrainerCallback):
    def __init__(
        self, trainer: Any, run: TrainingRun, measure: Measure, total_tokens: int, rows: list[Row]
    ) -> None:
        self.trainer, self.run, self.measure = trainer, run, measure
        self.total_tokens, self.rows = total_tokens, rows
        self.saved_at = time.monotonic()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # On one process, an adapter is kept in fp32 throughout.
        is_rounded = self.run.lora is None or self.trainer.is_deepspeed_enabled
        if self.run.precision == "bf16" and is_rounded and not state.global_step:
            spread_masters(self.trainer, self.run.seed)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # A step's randomness then depends on nothing before it, so a resume draws the same.
        transformers.set_seed(derive_seed(self.run.seed, state.global_step, ranks.rank()))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        is_due = time.monotonic() - self.saved_at >= 60 * self.run.compute.checkpoint_minutes
        signals, dues = zip(*ranks.gather((stops.asked(), is_due)), strict=True)
        if any(signals):
            stops.ask(max(signals))
        if state.global_step < state.max_steps:
            control.should_save = bool(self.run.resume_points) and any((*signals, *dues))
            control.should_training_stop = any(signals)

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if "loss" not in logs:
            return
        step = state.global_step
        # The log comes before the save, so broken weights never replace a good checkpoint.
        if not math.isfinite(logs["loss"]) or not math.isfinite(logs.get("grad_norm") or 0):
            raise StageFailed(
                f"the loss or its gradient is not finite at step {step}. If the loss had been "
                f"rising, try a learning rate below {self.run.learning_rate:g}. Otherwise a kernel "
                "may be at fault: run `recovery doctor` with this recipe."
            )
        row = {"step": step, "loss": logs["loss"], "learning_rate": logs["learning_rate"]}
        self.rows.append(row | self.measure(state, logs))
        self.run.progress(int(self.rows[-1]["tokens"]), self.total_tokens)
        if step in self.run.checkpoint_steps:
            save_weights(self.trainer, self.run, self.run.out / WORK / f"step-{step}")

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        ranks.barrier()
        if ranks.is_main():
            work = self.run.out / WORK
            marker = work / f"checkpoint-{state.global_step}" / _WHOLE
            flush_to_disk(marker.parent.rglob("*"))
            write_atomically(
                marker, json.dumps({"sharding": _sharding(self.trainer), "rows": self.rows})
            )
            kept = _whole_checkpoints(work)[-self.run.resume_points :]
            for folder in set(work.glob("checkpoint-*")) - set(kept):
                (folder / _WHOLE).unlink(missing_ok=True)
                shutil.rmtree(folder)
        # A launcher kills every rank once one of them exits.
        ranks.barrier()
        self.saved_at = time.monotonic()
