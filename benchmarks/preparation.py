"""Probe items and an SFT schedule at H51's settings, and at ten times the size.

    python -m benchmarks.preparation BASE TOKENIZER [--rounds 3]

The times are the stages' own, without start-up.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from data_gen.base.files import read_json, write_json

CHECKOUT = Path(__file__).resolve().parents[1]
# Each stage has a key that sizes it, and H51 has a value for that key.
WORK = {
    "prompts.probe": ("probe.items", 3000),
    "schedule.sft.0": ("posttraining.budget_tokens", 5_000_000),
}


def prepare(options, stage, size):
    """Run the stage at this size in a new folder, and return its seconds."""
    key, _ = WORK[stage]
    with tempfile.TemporaryDirectory() as scratch:
        recipe = {"base": options.base, "tokenizer": options.tokenizer}
        write_json(Path(scratch, "recipe.yaml"), recipe)
        command = [sys.executable, "-m", "recovery", "run", "recipe.yaml", "--out=run"]
        subprocess.run(
            [*command, f"--only={stage}", f"--set={key}={size}"],
            cwd=scratch,
            env=os.environ | {"PYTHONPATH": str(CHECKOUT)},
            check=True,
            stdout=sys.stderr,
        )
        (manifest,) = Path(scratch).glob(f"run/*/{stage}-*/manifest.json")
        found = read_json(manifest)
    return found["cost"]["seconds"]


def absolute_if_local(name):
    """The stage runs in another folder, from which a relative path would lead nowhere."""
    return str(Path(name).resolve()) if Path(name).exists() else name


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("base", "tokenizer"):
        parser.add_argument(name, type=absolute_if_local, help="a path or a hub id")
    parser.add_argument("--rounds", type=int, default=3, help="the runs at H51's size")
    options = parser.parse_args()
    for stage, (_, size) in WORK.items():
        times = sorted(prepare(options, stage, size) for _ in range(options.rounds))
        tenfold = prepare(options, stage, 10 * size) / median(times)
        print(
            f"{stage}: {median(times):.1f} s ({times[0]:.1f} to {times[-1]:.1f}). "
            f"Ten times the size: {tenfold:.1f} times the time",
            flush=True,
        )


if __name__ == "__main__":
    main()
