"""How stages use the hardware, and what all training has in common."""

from typing import Annotated, Literal

from pydantic import Field

from data_gen.base.settings import Count, LearningRate, Settings, later_key

Precision = Literal["fp32", "bf16"]
Rounding = Literal["nearest", "stochastic"]
FastPath = Literal["probe", "supervised", "grpo"]
GpuPath = Literal["steady_shapes", "static_decoding", "varlen_attention"]
Engine = Literal["transformers", "vllm"]
Address = Annotated[str, Field(pattern=r"^https?://([\w.-]+|\[[\w:]+\])(:\d+)?(/[^\s?#]*)?$")]


class Compute(Settings):
    """Only `precision`, `rounding` and `engine` enter fingerprints."""

    precision: Precision = "fp32"
    rounding: Rounding = later_key("nearest")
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
    plain_paths: tuple[FastPath, ...] = later_key(())
    # None is none, until a study on a GPU has put in those that pass their checks there.
    gpu_paths: tuple[GpuPath, ...] | None = later_key(None)
    activation_checkpointing: bool = False
    checkpoint_minutes: float = Field(20, ge=0)
    keep_weights: Literal["all", "needed"] = later_key("all")
    trackers: tuple[Literal["tensorboard", "wandb"], ...] = ()

    @property
    def probe_engine(self) -> Engine:
        """Likelihoods need transformers, which then has most of the probe's few tokens for free."""
        return "vllm" if self.engine == "vllm" else "transformers"


class Optimiser(Settings):
    """AdamW, with a linear warm-up and a cosine decay to zero."""

    warmup_share: float = Field(0.05, ge=0, lt=1)
    weight_decay: float = Field(0.0, ge=0)


class Parts(Settings):
    """Which parts of a model are trained, and how fast its tables: the embeddings and the head."""

    # So many of the lowest layers and of the highest. None is all, and 0 leaves only the tables.
    trained_layers: int | None = later_key(None, ge=0)
    table_learning_rate: LearningRate | None = later_key(None)
    # Adam scales a tiny, steady gradient up to a full step, which drives down every token that the
    # text lacks. Gradients well below this are left small.
    table_epsilon: float | None = later_key(None, gt=0, lt=1)
    untie: bool = later_key(False)

    @property
    def table_options(self) -> dict[str, float]:
        """Where the optimiser treats the tables otherwise, in its own words."""
        options = {"lr": self.table_learning_rate, "eps": self.table_epsilon}
        return {name: value for name, value in options.items() if value}


class Lora(Settings):
    rank: int = Field(16, ge=1)
    alpha: float = Field(32, gt=0)
    train_embeddings: bool = False
