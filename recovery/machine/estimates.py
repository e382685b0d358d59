"""Rough costs of a stage: arithmetic on the model's shape, unless `doctor` has measured them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from recovery.compute import devices
from recovery.compute.devices import cores
from recovery.inference import batches
from recovery.machine import hardware
from recovery.models.skeleton import Skeleton
from recovery.stages.stage import Stage
from recovery.training.settings import Compute, Lora

_GPU_FLOPS = 300e12
_CORE_FLOPS = 25e9
# Short sequences and decoding use a GPU far less well than pretraining does.
_SHORT_WORK_SLOWDOWN = 10
_START_SECONDS = {"gpu": 30, "cpu": 3}
_TEXT_BYTES_A_TOKEN = 4.5
# Python with its libraries takes this on a CPU, and so does a process's context on a GPU.
_PROCESS_BYTES = 700_000_000
# A trained parameter has an fp32 weight, its gradient, and Adam's two moments.
_TRAINED_BYTES = 16
# A point to resume from stores all of those but the gradient.
_RESUME_BYTES = 12
# For each parameter and token, a forward pass costs 2 FLOP and a backward pass 4. GRPO makes one
# more forward pass to draw its rollouts.
_FLOP = {"pretrain": 6, "sft": 6, "grpo": 8, "probe": 2, "miniature": 6}
_MEASURABLE = {"pretrain", "sft", "grpo", "probe"}


@dataclass(frozen=True)
class Shape:
    """The sizes of a model that its costs depend on."""

    parameters: int
    layers: int
    width: int
    feed_forward: int
    # The tables are the embeddings and the head, which count once if they are tied.
    table_parameters: int = 0
    # This sums the rows and columns of all other matrices. An adapter has so many weights a rank.
    matrix_sides: int = 0
    # All layers together keep so many keys and values for a token.
    token_values: int = 0
    # A weight takes so many bytes in the model's files, as far as its config says.
    stored_bytes: int = 4

    def adapter_parameters(self, lora: Lora) -> int:
        tables = self.table_parameters if lora.train_embeddings else 0
        return lora.rank * self.matrix_sides + tables

    @classmethod
    def of(cls, config: dict[str, Any]) -> Self:
        """Read the shape from a config.json, without making any weights."""
        skeleton = Skeleton(config)
        text = skeleton.config.get_text_config()
        width, layers = text.hidden_size, text.num_hidden_layers
        feed_forward = getattr(text, "intermediate_size", None)
        if not isinstance(feed_forward, int):
            feed_forward = 4 * width
        model = skeleton.model
        ends = (model.get_input_embeddings(), model.get_output_embeddings())
        tables = {end.weight for end in ends if end is not None}
        matrices = (one for one in model.parameters() if one.ndim == 2 and one not in tables)
        is_half = (config.get("dtype") or config.get("torch_dtype")) in ("bfloat16", "float16")
        return cls(
            model.num_parameters(),
            layers,
            width,
            feed_forward,
            table_parameters=sum(table.numel() for table in tables),
            matrix_sides=sum(sum(matrix.shape) for matrix in matrices),
            token_values=batches.token_values(text),
            stored_bytes=2 if is_half else 4,
        )


@dataclass(frozen=True)
class Measured:
    """The speeds that `doctor` measured. By default there are none."""

    device: str = ""
    # Each kind of work has its tokens_per_second and its peak_bytes.
    work: Mapping[str, Mapping[str, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Estimator:
    """It estimates a stage's time, memory and disk. Without a shape, most estimates are None."""

    shape: Shape | None
    compute: Compute
    measured: Measured = field(default_factory=Measured)

    @property
    def on_gpu(self) -> bool:
        return hardware.is_for_gpus(self.compute)

    @property
    def assumption(self) -> str:
        """Say what the estimates of time rest on, in words that can follow "assuming"."""
        if not self.measured.work:
            return self._guess
        text = f"the speeds that `recovery doctor` measured on {self.measured.device}"
        if self.measured.work.keys() >= _MEASURABLE:
            return text
        return f"{text}, and else {self._guess}"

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
        """Return the stage's share of the run's wall-clock time, with every process kept busy."""
        if stage.work == "prepare":
            return 0.0
        if self.shape is None or tokens is None:
            return None
        processes = hardware.all_processes(self.compute)
        start = _START_SECONDS["gpu" if self.on_gpu else "cpu"]
        starts = start * hardware.stage_processes(stage, self.compute)
        if found := self.measured.work.get(stage.work):
            return (tokens / found["tokens_per_second"] + starts) / processes
        flops = _FLOP[stage.work] * self.shape.parameters * tokens
        if not self.on_gpu:
            return flops / (_CORE_FLOPS * cores()) + start
        rate = _GPU_FLOPS if stage.work == "pretrain" else _GPU_FLOPS / _SHORT_WORK_SLOWDOWN
        return (flops / rate + starts) / processes

    def memory_bytes(self, stage: Stage) -> int | None:
        """Return the memory that each of the stage's processes takes, without vLLM's share."""
        if self.shape is None or stage.work == "prepare":
            return None
        processes = hardware.stage_processes(stage, self.compute)
        if found := self.measured.work.get(stage.work):
            # It was measured on one process, which holds all of the optimiser's state.
            spared = self._state_bytes(stage, 1) - self._state_bytes(stage, processes)
            return round(found["peak_bytes"] - spared)
        if stage.work == "probe":
            return self._probe_bytes(self.shape)
        value_bytes = self._pass_bytes if stage.adapter else self.weight_bytes
        activations = self._kept_values(self.shape) * value_bytes * self.compute.micro_batch_tokens
        return round(_PROCESS_BYTES + self._state_bytes(stage, processes) + activations)

    def _kept_values(self, shape: Shape) -> int:
        """Return how many activations a token leaves in memory for the backward pass."""
        a_layer = 12 * shape.width + 4 * shape.feed_forward
        if self.compute.activation_checkpointing:
            # Each layer keeps only its input, and one layer at a time is computed again.
            return shape.layers * shape.width + a_layer
        return shape.layers * a_layer

    def _state_bytes(self, stage: Stage, processes: int) -> float:
        """Return what each of so many processes holds in weights, gradients and Adam's state."""
        assert self.shape
        shape = self.shape
        # ZeRO shares the trained state out among the ranks, and its stage 3 the weights too.
        zero = hardware.zero_stage(self.compute) if processes > 1 else 0
        if stage.adapter:
            trained = _TRAINED_BYTES * shape.adapter_parameters(stage.adapter)
            if not zero:
                return self._frozen_bytes(shape) + trained
            frozen = self.weight_bytes * shape.parameters
            return (frozen / processes if zero == 3 else frozen) + trained / processes
        # bf16 adds a copy to compute with.
        state: float = _TRAINED_BYTES + (2 if self.compute.precision == "bf16" else 0)
        if zero:
            whole = 0 if zero == 3 else self.weight_bytes
            state = whole + (state - whole) / processes
        return state * shape.parameters

    def _frozen_bytes(self, shape: Shape) -> int:
        """The matrices stay as they were stored, and the tables take the passes' precision."""
        matrices = shape.parameters - shape.table_parameters
        stored = min(shape.stored_bytes, self.weight_bytes)
        return stored * matrices + self._pass_bytes * shape.table_parameters

    def _probe_bytes(self, shape: Shape) -> int:
        token_bytes = shape.token_values * self._pass_bytes
        tokens = batches.batch_tokens("cuda" if hardware.visible_gpus() else "cpu", token_bytes)
        return _PROCESS_BYTES + self._frozen_bytes(shape) + tokens * token_bytes

    @property
    def _pass_bytes(self) -> int:
        """An activation takes so many bytes where the weights are frozen."""
        has_bf16 = hardware.visible_gpus() or devices.cpu_has_bf16_products()
        return self.weight_bytes if has_bf16 else 4

    def least_bytes(self, stage: Stage, teacher: Shape) -> tuple[int, int]:
        """Return the least memory that training takes in each process, and its teacher's."""
        assert self.shape
        shared = hardware.stage_processes(stage, self.compute)
        state = _TRAINED_BYTES if stage.trains_all else self.weight_bytes
        return state * self.shape.parameters // shared, self.weight_bytes * teacher.parameters

    @property
    def model_bytes(self) -> int | None:
        return self.weight_bytes * self.shape.parameters if self.shape else None

    def disk_bytes(self, stage: Stage) -> int | None:
        """Return the size of what the stage leaves in the run folder."""
        if not stage.models:
            return round(_TEXT_BYTES_A_TOKEN * stage.text_tokens)
        if self.shape is None:
            return None
        if stage.adapter:
            return stage.models * 4 * self.shape.adapter_parameters(stage.adapter)
        stored_bytes = 4 if stage.saves_fp32 else self.weight_bytes
        return stage.models * stored_bytes * self.shape.parameters

    def resume_bytes(self, stage: Stage) -> int:
        """Return the size of a point to resume from. A full model adds a copy to compute with."""
        assert self.shape
        if stage.adapter:
            return _RESUME_BYTES * self.shape.adapter_parameters(stage.adapter)
        return (_RESUME_BYTES + self.weight_bytes) * self.shape.parameters
