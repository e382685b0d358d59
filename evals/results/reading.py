"""Result files into typed columns."""

from pathlib import Path

from evals.results.columns import Results


def read_results(path: Path | str) -> Results:
    raise NotImplementedError
