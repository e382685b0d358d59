"""Kill a small study with SIGKILL at random moments, and check that each resumes to the same end.

    python benchmarks/faults.py [--kills 20] [--seed 0]

Every trial starts in a new folder. It must end with the unbroken run's bytes in every output file
(weights, metrics, token counts, results) and with its findings. Exits with 1 otherwise.
"""

import argparse
import json
import multiprocessing
import os
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

import recovery

RECIPE = Path(__file__).parent.parent / "tests" / "recovery" / "small.yaml"
# Every update gets a checkpoint, so that kills also land in the middle of saving one.
OVERRIDES = {"compute.checkpoint_minutes": 0, "miniature.steps": 100, "pretraining.steps": 10}
# These are loaded once, so that the kills land in the study and not in its imports.
PRELOADED = [
    "recovery.running.runner",
    "recovery.steps.grpo.trainer",
    "recovery.arms.pretraining",
    "recovery.arms.miniature_base",
    "evals.report.files",
]


def run(folder: Path) -> None:
    log = os.open(folder.with_suffix(".log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, sys.stdout.fileno())
    os.dup2(log, sys.stderr.fileno())
    recovery.run(RECIPE, out=folder, overrides=OVERRIDES)


def attempt(folder: Path, kill_after: float | None = None) -> bool:
    """Run the study in a new process for at most so many seconds. Tell whether it was killed."""
    process = multiprocessing.get_context("forkserver").Process(target=run, args=(folder,))
    process.start()
    process.join(kill_after)
    if process.is_alive():
        process.kill()
        process.join()
        return True
    if process.exitcode:
        sys.exit(folder.with_suffix(".log").read_text())
    return False


def outcome(folder: Path) -> dict[str, object]:
    """Return the hashes of each stage's outputs, and the report's findings."""
    stages = json.loads((folder / "study.json").read_text())["stages"]
    report = json.loads((folder / "report.json").read_text())
    outputs = {
        name: json.loads((folder / place / "manifest.json").read_text())["outputs"]
        for name, place in stages.items()
    }
    return outputs | {key: report[key] for key in ("before", "methods", "spending", "verdict")}


def whereabouts(folder: Path) -> str:
    """Say where a killed run had got to."""
    if not (unfinished := next(folder.glob("stages/*.partial"), None)):
        return "between stages"
    stage, _ = unfinished.name.rsplit("-", 1)
    markers = unfinished.glob("work/checkpoint-*/whole.json")
    steps = [int(marker.parent.name.removeprefix("checkpoint-")) for marker in markers]
    return f"{stage}, after step {max(steps)}" if steps else stage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=20, help="how many runs are killed")
    parser.add_argument("--seed", type=int, default=0, help="it decides the moments")
    options = parser.parse_args()
    multiprocessing.set_forkserver_preload(PRELOADED)
    rng, same = random.Random(options.seed), []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "run")
        # This pays for the imports, which would stretch the span that kills are drawn from.
        attempt(Path(scratch, "warm"), 0)
        started = time.monotonic()
        attempt(folder)
        seconds, expected = time.monotonic() - started, outcome(folder)
        while len(same) < options.kills:
            shutil.rmtree(folder)
            moment = rng.uniform(0, seconds)
            if not attempt(folder, moment):
                # The run ended before the kill, so later moments are drawn from a shorter span.
                seconds = moment
                continue
            where = whereabouts(folder)
            attempt(folder)
            found = outcome(folder)
            differing = [key for key in expected if found.get(key) != expected[key]]
            same.append(not differing)
            print(f"{moment:6.1f} s  {where:45} {differing or 'same'}", flush=True)
    print(f"{sum(same)} of {len(same)} resumed to the unbroken run's results")
    sys.exit(0 if all(same) else 1)


if __name__ == "__main__":
    main()
