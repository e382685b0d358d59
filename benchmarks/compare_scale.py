"""Time and peak memory of `recovery compare` on four large files, at two sizes.

python benchmarks/compare_scale.py [--rows N] [--prompts]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

# These are the subject's and the comparator's accuracies, before and after.
ACCURACIES = 0.45, 0.52, 0.69, 0.70
SHOTS = "Q: What is 1234.5 plus 678.25?\nA: 1912.75\n\n" * 4


def write(path: Path, rows: int, seed: int, prompts: bool) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    generator = np.random.default_rng(seed)
    order = generator.permutation(rows)
    columns = {
        "item": [f"item-{index}" for index in (order // 3).tolist()],
        "format": np.array(["symbolic", "english", "polish"])[order % 3],
        "correct": generator.random(rows) < ACCURACIES[seed],
    }
    if prompts:
        columns["prompt"] = [f"{SHOTS}Q: What is {index} plus 7?\nA:" for index in order.tolist()]
        columns["extracted"] = np.ones(rows, dtype=bool)
        columns["choice_correct"] = generator.random(rows) < 0.8
        columns["answer_logprob"] = -generator.exponential(size=rows)
    table = pa.table(columns)
    if path.suffix == ".csv":
        pyarrow.csv.write_csv(table, path)
    elif path.suffix == ".parquet":
        pyarrow.parquet.write_table(table, path)
    else:
        with path.open("w") as file:
            for batch in table.to_batches(50_000):
                file.writelines(json.dumps(row) + "\n" for row in batch.to_pylist())


def measure(kind: str, rows: int, prompts: bool) -> tuple[float, float, float]:
    """Return the command's wall seconds, CPU seconds and peak gigabytes, on files of this kind."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{index}.{kind}") for index in range(4)]
        # Another process writes them, because a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as writer:
            list(writer.map(write, paths, [rows] * 4, range(4), [prompts] * 4))
        command = ["compare", "--json", "--before", *paths[:2], "--after", *paths[2:]]
        start = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, "-m", "recovery", *map(str, command)], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
    if status:
        sys.exit(f"compare failed on {kind}")
    unit = 1 if sys.platform == "darwin" else 1024
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="the rows of each file")
    parser.add_argument(
        "--prompts", action="store_true", help="add prompts and the guards' columns"
    )
    options = parser.parse_args()
    print("| Kind | Seconds | CPU seconds | Peak GB | CPU time against a quarter of the rows |")
    print("|---|--:|--:|--:|--:|")
    for kind in ("csv", "jsonl", "parquet"):
        _, quarter, _ = measure(kind, options.rows // 4, options.prompts)
        seconds, cpu, memory = measure(kind, options.rows, options.prompts)
        print(
            f"| {kind} | {seconds:.1f} | {cpu:.1f} | {memory:.2f} | {cpu / quarter:.1f}× |",
            flush=True,
        )


if __name__ == "__main__":
    main()
