"""Per-prompt results: reading them, matching them and taking subsets."""

from evals.results.columns import Pair, Results
from evals.results.reader import read_results

__all__ = ["Pair", "Results", "read_results"]
