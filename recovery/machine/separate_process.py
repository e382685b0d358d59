"""Making checks in a process of their own.

A kernel can kill its process, and a GPU's memory is given back only when the process ends.
"""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path

from data_gen.base.credentials import redacted
from data_gen.base.files import write_json
from recovery.compute.children import child_environment, module_command
from recovery.compute.devices import visible_gpus
from recovery.machine.outcomes import GENERAL_REMEDY, Check
from recovery.machine.workload import Workload

# The process reads the first of these files, and adds a line to the second for each check.
WORKLOAD, RESULTS = "workload.json", "results.jsonl"
_PATIENCE_SECONDS = 900


def run_apart(
    names: Sequence[str],
    workload: Workload,
    folder: Path,
    ranks: tuple[int, Path] | None = None,
    *,
    sees_all_gpus: bool = False,
) -> list[Check]:
    """Make the named checks in order. If one kills its process, the rest get a new process.

    `folder` takes their files. `ranks` is a number of ranks and their accelerate config.
    """
    write_json(folder / WORKLOAD, workload.model_dump(mode="json"))
    (folder / RESULTS).write_bytes(b"")
    launch = module_command("recovery.machine", *ranks or ())
    environment = child_environment(threads=1 if ranks else None) | {"HF_HUB_OFFLINE": "1"}
    if not (ranks or sees_all_gpus) and (gpus := visible_gpus()):
        # A trainer takes one GPU a process.
        environment["CUDA_VISIBLE_DEVICES"] = gpus[0]
    ending = _run([*launch, str(folder.resolve()), *names], environment, folder / "output.log")
    checks = [Check(**json.loads(line)) for line in (folder / RESULTS).read_bytes().splitlines()]
    if len(checks) < len(names):
        if ranks:
            advice = "See why the ranks cannot meet with NCCL_DEBUG=INFO."
        else:
            advice = "If memory ran out, lower compute.micro_batch_tokens."
        checks.append(Check(names[len(checks)], "failed", ending, f"{advice} {GENERAL_REMEDY}"))
    if rest := names[len(checks) :]:
        checks += run_apart(rest, workload, folder, ranks, sees_all_gpus=sees_all_gpus)
    return checks


def _run(command: list[str], environment: dict[str, str], log: Path) -> str:
    """Run the process, and describe how it ended."""
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        ) as process,
    ):
        try:
            ending = f"ended with status {process.wait(_PATIENCE_SECONDS)}"
        except subprocess.TimeoutExpired:
            ending = f"did not end within {_PATIENCE_SECONDS // 60} minutes"
        finally:
            # Unlike a kill, this lets a launcher end its ranks.
            process.terminate()
    last_words = redacted(log.read_text(encoding="utf-8", errors="replace"))[-1500:].strip()
    return f"Its process {ending}. It last wrote: {last_words}"
