"""A stage: a function from its settings and input folders to one output folder."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from recovery.training.settings import Compute

LOGS = "logs"

# `prepare` trains nothing, so all of it runs first, and bad input shows before any training.
Kind = Literal["prepare", "miniature", "pretrain", "posttrain", "explore", "probe"]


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


@dataclass(frozen=True)
class Job:
    name: str
    inputs: Mapping[str, Path]
    out: Path
    logs: Path
    compute: Compute
    # Takes the tokens done and the tokens in all.
    progress: Callable[[int, int], None]


@dataclass(frozen=True)
class Stage:
    name: str
    kind: Kind
    # Called as work(job, **settings). It sees no recipe, so the fingerprint misses nothing.
    work: Callable[..., None]
    settings: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, Input] = field(default_factory=dict)
    # Raise it when the same settings and inputs come to give another output.
    version: int = 1

    @property
    def runs_on_device(self) -> bool:
        """The miniature's base is so small that it always trains on the CPU."""
        return self.kind not in ("prepare", "miniature")

    @property
    def writes_weights(self) -> bool:
        return self.kind not in ("prepare", "probe") or self.name == "transplant"

    @property
    def needs(self) -> list[str]:
        return [one.stage for one in self.inputs.values() if isinstance(one, Output)]
