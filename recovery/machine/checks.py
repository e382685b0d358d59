"""A check's outcome, and running checks in a process of their own. Light to import."""

import json
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from data_gen.base.credentials import redacted
from data_gen.base.errors import Explained
from data_gen.base.files import write_json
from data_gen.base.settings import Settings
from data_gen.items import ProbeSettings
from data_gen.problems import ProblemSettings
from recovery.compute.children import child_environment, module_command
from recovery.compute.devices import visible_gpus
from recovery.steps.grpo import Grpo
from recovery.steps.sft import Sft
from recovery.training.settings import Compute, Engine, Lora

WORKLOAD, RESULTS = "workload.json", "results.jsonl"
_PATIENCE_SECONDS = 900
_UNKNOWN_CAUSE = (
    "Install the tested versions (pip install -c constraints.txt). If it still fails, report it "
    "with the file that `recovery doctor` writes."
)


class Workload(Settings):
    """What a study would ask of the machine."""

    # The model's config.json.
    config: dict[str, Any]
    compute: Compute
    engine: Engine = "transformers"
    lora: Lora | None = None
    pretraining_lora: Lora | None = None
    sequence_length: int = 2048
    problems: ProblemSettings = ProblemSettings()
    probe: ProbeSettings = ProbeSettings()
    sft: Sft = Sft()
    grpo: Grpo = Grpo()


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str
    remedy: str = ""
    seconds: float = 0.0
    figures: dict[str, float] = field(default_factory=dict)


class Skipped(Exception):
    """The check does not apply here, for the reason given."""


class Failed(Exception):
    def __init__(self, detail: str, remedy: str) -> None:
        super().__init__(detail)
        self.remedy = remedy


# What was found, in a sentence, with or without figures.
Finding = str | tuple[str, dict[str, float]]


def attempt(name: str, work: Callable[[], Finding]) -> Check:
    started = time.monotonic()

    def ended(status: Any, detail: str, remedy: str = "", **more: Any) -> Check:
        seconds = round(time.monotonic() - started, 1)
        return Check(name, status, redacted(detail), redacted(remedy), seconds, **more)

    try:
        found = work()
    except Skipped as reason:
        return ended("skipped", str(reason))
    except Failed as failure:
        return ended("failed", str(failure), failure.remedy)
    except Explained as error:
        # Our messages give the cause in their first sentence, and then what to do.
        cause, _, remedy = str(error).partition(". ")
        return ended("failed", cause.removesuffix(".") + ".", remedy or _UNKNOWN_CAUSE)
    except Exception as error:  # Whatever a library raises here is the finding.
        return ended("failed", f"{type(error).__name__}: {error!s:.600}", _UNKNOWN_CAUSE)
    detail, figures = (found, {}) if isinstance(found, str) else found
    return ended("passed", detail, figures=figures)


def run_apart(
    names: Sequence[str], workload: Workload, folder: Path, ranks: tuple[int, Path] | None = None
) -> list[Check]:
    """A kernel can kill its process, and a GPU is given back only when the process ends.

    `ranks` is their number and their accelerate config.
    """
    # A trainer takes one GPU a process, and only the check `gpu` looks at all of them.
    gpus = () if ranks or list(names) == ["gpu"] else visible_gpus()
    if len(gpus) > 1 and "gpu" in names:
        parts = ["gpu"], [name for name in names if name != "gpu"]
        return [check for part in parts for check in run_apart(part, workload, folder)]
    write_json(folder / WORKLOAD, workload.model_dump(mode="json"))
    (folder / RESULTS).write_bytes(b"")
    command = [*module_command("recovery.machine", *ranks or ()), str(folder.resolve()), *names]
    with (folder / "output.log").open("w+", encoding="utf-8", errors="replace") as log:
        environment = child_environment(1 if ranks else None) | {"HF_HUB_OFFLINE": "1"}
        environment |= {"CUDA_VISIBLE_DEVICES": gpus[0]} if gpus else {}
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        with subprocess.Popen(command, env=environment, **streams) as process:
            try:
                ending = f"ended with status {process.wait(_PATIENCE_SECONDS)}"
            except subprocess.TimeoutExpired:
                ending = f"did not end within {_PATIENCE_SECONDS // 60} minutes"
            finally:
                # Unlike a kill, this lets a launcher end its ranks.
                process.terminate()
        log.seek(0)
        last_words = redacted(log.read())[-1500:].strip()
    found = [Check(**json.loads(line)) for line in (folder / RESULTS).read_bytes().splitlines()]
    if len(found) < len(names):
        detail = f"Its process {ending}. It last wrote: {last_words}"
        remedy = "If memory ran out, lower compute.micro_batch_tokens. " + _UNKNOWN_CAUSE
        if ranks:
            remedy = "See why the ranks cannot meet with NCCL_DEBUG=INFO. " + _UNKNOWN_CAUSE
        found.append(Check(names[len(found)], "failed", detail, remedy))
    rest = names[len(found) :]
    return found + (run_apart(rest, workload, folder, ranks) if rest else [])
