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
    """How a run uses the hardware.

    Changing `precision` or `engine` reruns the stages that use it. The other keys rerun nothing.
    They can change the order of sums, and training lets such differences grow much as another seed
    would, so train both arms with the same settings.
    """

    precision: Precision = "fp32"
    """The precision of a model's passes. With `bf16`, training still adds up its updates in fp32,
    and models are saved and probed in bf16."""

    engine: Literal["auto", "transformers", "vllm"] = "auto"
    """What generates text. `auto` takes vLLM for rollouts and GSM8K where it is installed and a GPU
    is visible, and leaves the probe to transformers. A run folder keeps its first choice."""

    vllm_memory_share: float = Field(0.3, gt=0, lt=1)
    """The share of a GPU's memory that vLLM takes. Training, or the probe's scoring, has the
    rest."""

    vllm_servers: tuple[Address, ...] = ()
    """The addresses of `vllm serve` processes that draw GRPO's rollouts; each arm needs one that
    holds a model of its shape. Without any, each training process runs its own engine."""

    processes: int | None = Field(None, ge=1)
    """How many processes share pretraining, and how many other stages run side by side. None takes
    every visible GPU, or one process where there is none."""

    posttraining_processes: int = Field(1, ge=1)
    """How many processes share one run of `sft`, `grpo`, `text`, `distillation` or `copying`."""

    accelerate_config: str = "zero2"
    """How several processes share a model: `zero2`, `zero3`, or an accelerate config file."""

    micro_batch_tokens: Count = Field(8192, ge=1)
    """The tokens in one training pass, or up to a sixteenth more where that spares a pass. Lower it
    when memory runs out."""

    kernels: Literal["eager", "compile", "liger"] = "eager"
    """The kernels of pretraining and SFT. `compile` uses `torch.compile`, and `liger` needs a GPU
    and the package liger-kernel. Measure their speed before choosing one."""

    plain_paths: tuple[FastPath, ...] = ()
    """The kinds of work that run without their fast path, which computes a shared prompt once and
    pads nothing. The plain path is slower, and its results differ only by rounding."""

    gpu_paths: tuple[GpuPath, ...] | None = None
    """Further fast paths that are meant for a GPU. With None, a study on a GPU takes all that pass
    their checks there, and a CPU takes none. On a CPU, those listed are used without a check."""

    activation_checkpointing: bool = False
    """Compute a layer's activations again in the backward pass. This saves memory and costs
    time."""

    checkpoint_minutes: float = Field(20, ge=0)
    """The time between the checkpoints from which interrupted training resumes."""

    keep_weights: Literal["all", "needed"] = "all"
    """With `needed`, a model's weights are removed from the run folder as soon as no stage needs
    them."""

    trackers: tuple[Literal["tensorboard", "wandb"], ...] = ()
    """Where training is logged, beside each stage's metrics.jsonl. Install the package of the same
    name."""

    @property
    def weight_bytes(self) -> int:
        return 2 if self.precision == "bf16" else 4

    @property
    def probe_engine(self) -> Engine:
        """`auto` leaves the probe to transformers, which must read every prompt for its scores."""
        return "vllm" if self.engine == "vllm" else "transformers"


class RateSchedule(Settings):
    """AdamW's rate warms up linearly, and then decays to zero along a cosine."""

    warmup_share: float = Field(0.05, ge=0, lt=1)
    """The share of the updates over which the learning rate rises from zero. It then falls back to
    zero along a cosine."""

    weight_decay: float = Field(0.0, ge=0)
    """AdamW's weight decay. Norms and biases do not decay."""


class Optimiser(RateSchedule):
    """AdamW trains a whole model, whose tables get an epsilon of their own."""

    table_epsilon: float | None = Field(None, gt=0, lt=1)
    """Adam's epsilon for the embeddings and the head, which keeps it from driving down the tokens
    that the training text lacks. None takes one over the tokens that the run predicts, and at least
    1e-8. Plain Adam has 1e-8."""


class TrainedLayers(Settings):
    """These keys choose what trains, and how fast the tables do: the embeddings and the head."""

    trained_layers: int | None = Field(None, ge=0)
    """Train only the embeddings, the head, and so many of the lowest and of the highest layers.
    With 0 no layer trains, and with None all do."""

    table_learning_rate: LearningRate | None = None
    """A learning rate of their own for the embeddings and the head. None gives them that of the
    layers."""

    untie: bool = False
    """Give a head that shares its rows with the embeddings rows of its own. The model grows by one
    table."""

    @property
    def needs_tables(self) -> bool:
        """Tell whether these settings make sense only if the tables train."""
        return self.table_learning_rate is not None or self.trained_layers == 0


class Lora(Settings):
    """LoRA freezes a model and trains an adapter: two thin matrices beside each linear layer.

    An adapter needs about ten times the learning rate of full weights.
    """

    rank: int = Field(16, ge=1)
    """The width of the adapter's matrices. Its size on disk grows in proportion."""

    alpha: float = Field(32, gt=0)
    """The adapter's effect is scaled by `alpha` / `rank`."""

    train_embeddings: bool = False
    """Train and store the embeddings and the head too. The whole study is then probed in fp32."""
