"""Rough costs of a stage: arithmetic on the model's shape, unless `doctor` has measured them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from recovery.compute.devices import cores
from recovery.models.skeleton import Skeleton
from recovery.stages.stage import Stage
from recovery.study import hardware
from recovery.training.settings import Compute

_GPU_FLOPS = 300e12
_CORE_FLOPS = 25e9
# Short sequences and decoding use a GPU far less well than pretraining does.
_SHORT_WORK_SLOWDOWN = 10
_START_SECONDS = {"gpu": 30, "cpu": 3}
_TEXT_BYTES_A_TOKEN = 4.5
WORK_KINDS = ("pretrain", "sft", "grpo", "probe")


@dataclass(frozen=True)
class Shape:
    parameters: int
    layers: int
    width: int
    feed_forward: int

    @classmethod
    def of(cls, config: dict[str, Any]) -> Self:
        skeleton = Skeleton(config)
        text = skeleton.config.get_text_config()
        width, layers = text.hidden_size, text.num_hidden_layers
        feed_forward = getattr(text, "intermediate_size", None)
        if not isinstance(feed_forward, int):
            feed_forward = 4 * width
        return cls(skeleton.model.num_parameters(), layers, width, feed_forward)


@dataclass(frozen=True)
class Measured:
    device: str = ""
    # For each kind of work, tokens_per_second and peak_bytes.
    work: Mapping[str, Mapping[str, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Estimator:
    shape: Shape | None
    compute: Compute
    measured: Measured = field(default_factory=Measured)

    @property
    def on_gpu(self) -> bool:
        """A bf16 recipe is meant for GPUs, even when it is planned on a machine without any."""
        return bool(hardware.visible_gpus()) or self.compute.precision == "bf16"

    @property
    def assumption(self) -> str:
        if not self.measured.work:
            return self._guess
        text = f"the speeds that `recovery doctor` measured on {self.measured.device}"
        return (
            text
            if len(self.measured.work) == len(WORK_KINDS)
            else f"{text}, and else {self._guess}"
        )

    @property
    def _guess(self) -> str:
        if self.on_gpu:
            return (
                f"{hardware.all_processes(self.compute)} GPU(s) at {_GPU_FLOPS / 1e12:.0f} TFLOP/s "
                f"in pretraining (an H100 at 30% of its peak), and 1/{_SHORT_WORK_SLOWDOWN} of "
                "that in other stages; downloading and tokenizing are not counted"
            )
        return f"{cores()} CPU cores at {_CORE_FLOPS / 1e9:.0f} GFLOP/s each"

    @property
    def weight_bytes(self) -> int:
        return 2 if self.compute.precision == "bf16" else 4

    def seconds(self, stage: Stage, tokens: int | None) -> float | None:
        """The stage's share of the study's wall-clock time, with every process kept busy."""
        if stage.work == "prepare":
            return 0.0
        if self.shape is None or tokens is None:
            return None
        processes = hardware.all_processes(self.compute)
        start = _START_SECONDS["gpu" if self.on_gpu else "cpu"]
        if found := self.measured.work.get(stage.work):
            starts = start * hardware.stage_processes(stage, self.compute)
            return (tokens / found["tokens_per_second"] + starts) / processes
        # A forward pass costs 2 FLOP a parameter and token, and a backward pass 4.
        flops = {"probe": 2, "grpo": 8}.get(stage.work, 6) * self.shape.parameters * tokens
        if not self.on_gpu:
            return flops / (_CORE_FLOPS * cores()) + start
        rate = _GPU_FLOPS if stage.work == "pretrain" else _GPU_FLOPS / _SHORT_WORK_SLOWDOWN
        starts = start * hardware.stage_processes(stage, self.compute)
        return (flops / rate + starts) / processes

    def memory_bytes(self, stage: Stage) -> int | None:
        """For each process, with full weights and without vLLM's share; LoRA needs less."""
        found = self.measured.work.get(stage.work)
        if self.shape is None or stage.work == "prepare" or (stage.work == "probe" and not found):
            return None
        shape, processes = self.shape, hardware.stage_processes(stage, self.compute)
        # fp32 weights, their gradients, and Adam's two moments; bf16 adds a copy to compute with.
        state: float = 18 if self.compute.precision == "bf16" else 16
        alone = state
        if processes > 1 and (zero := hardware.zero_stage(self.compute)):
            whole = 0 if zero == 3 else self.weight_bytes
            state = whole + (state - whole) / processes
        if found:
            # It was measured on one process, which holds all of the optimiser's state.
            return round(found["peak_bytes"] - (alone - state) * shape.parameters)
        layer = 12 * shape.width + 4 * shape.feed_forward
        recomputes = self.compute.activation_checkpointing
        kept = shape.layers * shape.width + layer if recomputes else shape.layers * layer
        activations = kept * self.weight_bytes * self.compute.micro_batch_tokens
        return round(state * shape.parameters + activations)

    def least_bytes(self, stage: Stage, teacher: Shape) -> tuple[int, int]:
        """What training is sure to take in each process, and what its teacher does."""
        assert self.shape
        shared = hardware.stage_processes(stage, self.compute)
        state = 16 if stage.trains_all else self.weight_bytes
        return state * self.shape.parameters // shared, self.weight_bytes * teacher.parameters

    @property
    def model_bytes(self) -> int | None:
        return self.weight_bytes * self.shape.parameters if self.shape else None

    def disk_bytes(self, stage: Stage) -> int | None:
        if not stage.models:
            return round(_TEXT_BYTES_A_TOKEN * stage.text_tokens)
        size = 4 if stage.saves_fp32 else self.weight_bytes
        return stage.models * size * self.shape.parameters if self.shape else None
