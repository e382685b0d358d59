"""Probe items and an SFT schedule at H51's settings, against another checkout and at ten times.

    python -m benchmarks.preparation BASE TOKENIZER --other CHECKOUT [--rounds 3]

The times are the stages' own, without start-up. Both checkouts must write the same bytes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from data_gen.base.files import read_json, write_json

HERE = Path(__file__).resolve().parents[1]
# Each stage, the key that sizes it, and H51's size.
WORK = {
    "prompts.probe": ("probe.items", 3000),
    "schedule.sft.0": ("posttraining.budget_tokens", 5_000_000),
}


def prepare(options, checkout, stage, size):
    """The stage's seconds, and the hashes of what it wrote."""
    with tempfile.TemporaryDirectory() as scratch:
        recipe = {"base": options.base, "tokenizer": options.tokenizer}
        write_json(Path(scratch, "recipe.yaml"), recipe)
        command = [sys.executable, "-m", "recovery", "run", "recipe.yaml", "--out=run"]
        subprocess.run(
            [*command, f"--only={stage}", f"--set={WORK[stage][0]}={size}"],
            cwd=scratch,
            env=os.environ | {"PYTHONPATH": str(checkout)},
            check=True,
            stdout=sys.stderr,
        )
        (manifest,) = Path(scratch).glob(f"run/*/{stage}-*/manifest.json")
        found = read_json(manifest)
    return found["cost"]["seconds"], found["outputs"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("base", "tokenizer"):
        parser.add_argument(name, type=lambda p: str(Path(p).resolve()) if Path(p).exists() else p)
    parser.add_argument("--other", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for stage, (_, size) in WORK.items():
        sides = (HERE, options.other)
        rounds = range(options.rounds)
        runs = [[prepare(options, one, stage, size) for one in sides] for _ in rounds]
        if any(own[1] != other[1] for own, other in runs):
            sys.exit(f"{stage}: the two checkouts wrote different files")
        own, other = (sorted(seconds for seconds, _ in side) for side in zip(*runs, strict=True))
        tenfold = prepare(options, HERE, stage, 10 * size)[0] / median(own)
        print(
            f"{stage}: {median(own):.1f} s ({own[0]:.1f} to {own[-1]:.1f}) against "
            f"{median(other):.1f} s ({other[0]:.1f} to {other[-1]:.1f}), a ratio of "
            f"{median(other) / median(own):.1f}. Ten times the size: {tenfold:.1f} times the time",
            flush=True,
        )


if __name__ == "__main__":
    main()
