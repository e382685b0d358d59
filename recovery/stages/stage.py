"""A stage: typed settings and input folders in, one output folder out."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, TypeVar

from recovery.tokens.vocabulary import Vocabulary
from recovery.training.run import TrainingRun
from recovery.training.settings import Compute, Lora

LOGS = "logs"
# How many problems are looked at to size a stage.
SAMPLE = 400

Value = TypeVar("Value")
Check = Callable[[], object]
# Stages of one kind of work cost about the same a token. `prepare` runs no model.
Work = Literal["prepare", "miniature", "pretrain", "sft", "grpo", "probe"]


@dataclass(frozen=True)
class Output:
    """A stage's folder, or a part of it. A reader depends on that part's contents alone."""

    stage: str
    part: str = ""


@dataclass(frozen=True)
class Given:
    """The user's model or tokenizer: a folder or a hub id."""

    name: str
    weights: bool


Input = Output | Given


class Size(NamedTuple):
    steps: int | None = None
    tokens: int | None = None


class Context(Protocol):
    """What a stage may ask while it is checked or sized, before any of its inputs need exist."""

    compute: Compute

    def path(self, source: Input) -> Path: ...

    def vocabulary(self, source: Input) -> Vocabulary: ...

    def arm_vocabularies(self) -> dict[str, Vocabulary]: ...

    def pinned(self, value: Value) -> Value: ...

    def size(self, source: Input) -> Size: ...

    def check_context(self, tokens: int, what: str) -> None: ...

    def once(self, key: object, check: Check) -> None:
        """For a slow check that many stages share."""


@dataclass(frozen=True)
class Job:
    name: str
    inputs: Mapping[str, Path]
    out: Path
    logs: Path
    compute: Compute
    # Takes the tokens done and the tokens in all.
    progress: Callable[[int, int], None]

    def training_run(self, **settings: Any) -> TrainingRun:
        """Of the input `model`."""
        place = {key: getattr(self, key) for key in ("name", "out", "logs", "compute", "progress")}
        return TrainingRun(model=self.inputs["model"], **place, **settings)


@dataclass(frozen=True)
class Stage:
    """A kind of stage is a subclass, whose further fields are its settings.

    It never sees the recipe, so the fingerprint misses nothing that it reads.
    """

    name: str
    inputs: Mapping[str, Input] = field(default_factory=dict)

    # Raise it when the same settings and inputs come to give another output.
    version: ClassVar[int] = 1

    def run(self, job: Job) -> None:
        raise NotImplementedError

    def checks(self, context: Context) -> Iterable[Check]:
        """Each on its own, so that `plan` can go on after one that fails."""
        return ()

    def size(self, context: Context) -> Size:
        return Size()

    def stand_in(self, context: Context) -> Vocabulary | None:
        """For checks and sizes, a tokenizer like the one that it will make."""
        return None

    def check_ranks(self, count: int) -> None:
        """Refuse a number of ranks that cannot share the work."""

    @property
    def settings(self) -> dict[str, Any]:
        """What the fingerprint holds, beside the inputs' contents."""
        own = (one.name for one in fields(self) if one.name not in ("name", "inputs"))
        return {name: getattr(self, name) for name in own}

    @property
    def full_version(self) -> int:
        """With that of a method or an endpoint that does the work."""
        return self.version

    @property
    def work(self) -> Work:
        return "prepare"

    @property
    def spreads(self) -> bool:
        """Whether several ranks can share it."""
        return False

    @property
    def models(self) -> int:
        """How many folders of weights it writes."""
        return 0

    @property
    def teacher(self) -> Input | None:
        """A second model that it holds in memory."""
        return None

    @property
    def adapter(self) -> Lora | None:
        """What it trains and stores in the place of the full weights."""
        return None

    @property
    def trains_all(self) -> bool:
        """Whether every weight has a gradient and Adam's state."""
        return True

    @property
    def saves_fp32(self) -> bool:
        """Whatever the study's precision."""
        return False

    @property
    def text_tokens(self) -> int:
        """How much text it writes, in the base's tokens."""
        return 0

    @property
    def runs_on_device(self) -> bool:
        """The miniature's base is so small that it always trains on the CPU."""
        return self.work not in ("prepare", "miniature")

    @property
    def runs_beside(self) -> bool:
        """Whether, without a device, it is long enough to be worth a process of its own."""
        return False

    @property
    def needs(self) -> list[str]:
        return [one.stage for one in self.inputs.values() if isinstance(one, Output)]
