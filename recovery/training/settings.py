"""How stages use the hardware, and what all training has in common."""

from typing import Annotated, Literal

from pydantic import Field

from data_gen.base.settings import Count, LearningRate, Settings

Precision = Literal["fp32", "bf16"]
FastPath = Literal["probe", "supervised", "grpo"]
GpuPath = Literal["steady_shapes", "static_decoding", "varlen_attention"]
Engine = Literal["transformers", "vllm"]
Address = Annotated[str, Field(pattern=r"^https?://([\w.-]+|\[[\w:]+\])(:\d+)?(/[^\s?#]*)?$")]


class Compute(Settings):
    """Only `precision` and `engine` enter fingerprints."""

    precision: Precision = "fp32"
    engine: Literal["auto", "transformers", "vllm"] = "auto"
    vllm_memory_share: float = Field(0.3, gt=0, lt=1)
    vllm_servers: tuple[Address, ...] = ()
    # None takes every visible GPU, or one process where there is none.
    processes: int | None = Field(None, ge=1)
    posttraining_processes: int = Field(1, ge=1)
    accelerate_config: str = "zero2"
    micro_batch_tokens: Count = Field(8192, ge=1)
    # For pretraining and SFT. An alternative becomes the default once it is timed on a GPU.
    kernels: Literal["eager", "compile", "liger"] = "eager"
    plain_paths: tuple[FastPath, ...] = ()
    # None is none, until a study on a GPU has put in those that pass their checks there.
    gpu_paths: tuple[GpuPath, ...] | None = None
    activation_checkpointing: bool = False
    checkpoint_minutes: float = Field(20, ge=0)
    keep_weights: Literal["all", "needed"] = "all"
    trackers: tuple[Literal["tensorboard", "wandb"], ...] = ()

    @property
    def probe_engine(self) -> Engine:
        """Likelihoods need transformers, which then has most of the probe's few tokens for free."""
        return "vllm" if self.engine == "vllm" else "transformers"


class RateSchedule(Settings):
    """AdamW's rate warms up linearly, and then decays to zero along a cosine."""

    warmup_share: float = Field(0.05, ge=0, lt=1)
    weight_decay: float = Field(0.0, ge=0)


class Optimiser(RateSchedule):
    """AdamW for a whole model, whose tables get an epsilon of their own."""

    # Adam's epsilon for the embeddings and the head. None follows the length of the run.
    table_epsilon: float | None = Field(None, gt=0, lt=1)


class TrainedLayers(Settings):
    """Which parts of a model are trained, and how fast its tables: the embeddings and the head."""

    # So many of the lowest layers and of the highest. None is all, and 0 leaves only the tables.
    trained_layers: int | None = Field(None, ge=0)
    table_learning_rate: LearningRate | None = None
    untie: bool = False

    @property
    def needs_tables(self) -> bool:
        """Whether these settings make sense only if the tables train."""
        return self.table_learning_rate is not None or self.trained_layers == 0


class Lora(Settings):
    rank: int = Field(16, ge=1)
    alpha: float = Field(32, gt=0)
    train_embeddings: bool = False
