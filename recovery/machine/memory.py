"""The memory that each of a stage's processes takes at its peak, by arithmetic on a shape."""

from dataclasses import dataclass
from typing import NamedTuple

from recovery.compute import devices
from recovery.inference import batches
from recovery.machine import hardware
from recovery.machine.estimates import Measured
from recovery.machine.shape import Shape
from recovery.stages.stage import Size, Stage
from recovery.training.settings import Compute

# Python with its libraries takes this on a CPU, and so does a process's context on a GPU.
_PROCESS_BYTES = 700_000_000
# Beside a GPU, the host also holds CUDA's libraries.
_HOST_PROCESS_BYTES = 3_000_000_000
# A trained parameter has an fp32 weight, its gradient, and Adam's two moments.
_TRAINED_BYTES = 16
# The loss takes the logits of so many tokens at a time.
_LOGIT_ROWS = 512
# A probe halves a batch that a GPU cannot hold, and can do with one of so many tokens.
_LEAST_BATCH_TOKENS = 4096


class Memory(NamedTuple):
    """Without a GPU the host is the device, and the two are equal. vLLM's share is left out."""

    device_bytes: int
    host_bytes: int


@dataclass(frozen=True)
class MemoryEstimator:
    shape: Shape
    compute: Compute
    on_gpu: bool
    measured: Measured
    # This is the memory of the GPU, where that is known.
    gpu_bytes: float = 0

    def peak(self, stage: Stage, size: Size, teacher: Shape | None) -> Memory | None:
        """Return None for a stage that holds no model. `teacher` is the shape of its second one."""
        if stage.work == "prepare":
            return None
        taught = self.compute.weight_bytes * teacher.parameters if teacher else 0
        device = round(self._device_bytes(stage, size) + taught)
        if not self.on_gpu:
            return Memory(device, device)
        return Memory(device, round(_HOST_PROCESS_BYTES + self._staged_bytes(stage) + taught))

    def _device_bytes(self, stage: Stage, size: Size) -> float:
        shape, processes = self.shape, hardware.stage_processes(stage, self.compute)
        if stage.work != "probe" and not stage.has_gradients:
            # It changes the fp32 weights once, and may hold two copies of what they predict.
            return _PROCESS_BYTES + 4 * (
                shape.parameters + 2 * (size.tokens or 0) * shape.vocabulary
            )
        if found := self.measured.work.get(stage.work):
            # It was measured on one process, which holds all of the optimiser's state.
            spared = self._state_bytes(stage, 1) - self._state_bytes(stage, processes)
            return found["peak_bytes"] - spared
        if stage.work == "probe":
            return _PROCESS_BYTES + self._answering_bytes(stage)
        tokens: float = self.compute.micro_batch_tokens
        if size.steps and size.tokens:
            tokens = min(tokens, size.tokens / size.steps / processes)
        value_bytes = self._pass_bytes(stage) if stage.adapter else self.compute.weight_bytes
        activations = tokens * self._kept_values * value_bytes
        logits = 4 * min(tokens, _LOGIT_ROWS) * shape.vocabulary
        return _PROCESS_BYTES + self._state_bytes(stage, processes) + activations + logits

    def _staged_bytes(self, stage: Stage) -> float:
        """Return the weights that pass through the host, on their way to a GPU or to the disk."""
        if stage.work == "probe":
            return self._frozen_bytes(stage)
        processes = hardware.stage_processes(stage, self.compute)
        if self._zero_stage(processes) == 3:
            # A rank loads the tables and one more tensor at a time. The first rank saves them all.
            return 4 * self.shape.table_parameters + self._whole_bytes / processes
        if stage.adapter and processes == 1:
            return self._frozen_bytes(stage)
        return 4 * self.shape.parameters

    @property
    def _kept_values(self) -> int:
        """Return how many activations a token leaves in memory for the backward pass."""
        shape = self.shape
        a_layer = 12 * shape.width + 4 * shape.feed_forward
        if self.compute.activation_checkpointing:
            # Each layer keeps only its input, and one layer at a time is computed again.
            return shape.layers * shape.width + a_layer
        return shape.layers * a_layer

    def _state_bytes(self, stage: Stage, processes: int) -> float:
        """Return what each of so many processes holds in weights, gradients and Adam's state."""
        shape, zero = self.shape, self._zero_stage(processes)
        if stage.adapter:
            trained = shape.adapter_parameters(stage.adapter)
        else:
            trained = shape.outer_parameters(stage.trained_layers)
        if zero:
            # ZeRO shares the trained state out among the ranks, and its stage 3 the weights too.
            weights: float = self._whole_bytes
            if zero == 3:
                weights = weights / processes + self.compute.weight_bytes * shape.table_parameters
            # In fp32 the weights are their own masters.
            state = _TRAINED_BYTES - (4 if self.compute.precision == "fp32" else 0)
            return weights + state * trained / processes
        if stage.adapter and processes == 1:
            return self._frozen_bytes(stage) + _TRAINED_BYTES * trained
        # bf16 adds a copy to compute with.
        copy = self._whole_bytes if self.compute.precision == "bf16" else 0
        return 4 * shape.parameters + copy + (_TRAINED_BYTES - 4) * trained

    def _answering_bytes(self, stage: Stage) -> float:
        token_bytes = self.shape.token_values * self._pass_bytes(stage)
        tokens = batches.batch_tokens("cuda" if self.on_gpu else "cpu", token_bytes)
        weights = self._frozen_bytes(stage)
        if self.gpu_bytes:
            while tokens > _LEAST_BATCH_TOKENS:
                if _PROCESS_BYTES + weights + tokens * token_bytes <= self.gpu_bytes:
                    break
                tokens //= 2
        return weights + tokens * token_bytes

    def _frozen_bytes(self, stage: Stage) -> int:
        """A large model's matrices stay as stored, and the tables take the passes' precision."""
        shape = self.shape
        stored = 2 if stage.settings.get("precision") == "bf16" else shape.stored_bytes
        is_small = devices.widens_once(shape.stored_bytes * shape.parameters)
        if is_small and self._pass_bytes(stage) == 4:
            stored = 4
        matrices = shape.parameters - shape.table_parameters
        return stored * matrices + self._pass_bytes(stage) * shape.table_parameters

    def _pass_bytes(self, stage: Stage) -> int:
        """An activation takes so many bytes where the weights are frozen."""
        has_bf16 = self.on_gpu or devices.cpu_has_bf16_products()
        return 2 if has_bf16 and stage.settings.get("precision") == "bf16" else 4

    def _zero_stage(self, processes: int) -> int | None:
        return hardware.zero_stage(self.compute) if processes > 1 else None

    @property
    def _whole_bytes(self) -> int:
        return self.compute.weight_bytes * self.shape.parameters
