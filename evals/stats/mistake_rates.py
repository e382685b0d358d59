"""How often each arm makes each kind of mistake."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evals.mistakes import KINDS, mistake
from evals.results import Pair, Results
from evals.stats.estimates import item_mean
from evals.stats.findings import Finding, Interval

_READ = ("correct", "extracted", "answer", "completion", "problem")


@dataclass(frozen=True)
class MistakeRates(Finding):
    """Rates are of all prompts. Over the kinds, the deficits add up to the deficit in accuracy."""

    kind: str
    subject_rate: float
    comparator_rate: float
    deficit: float
    ci: Interval


def mistake_rates(pairs: Sequence[Pair]) -> list[MistakeRates]:
    """Count the kinds that occur, given one pair for each seed, all on the same prompts."""
    subject = np.stack([_kinds(pair.subject) for pair in pairs])  # [seed, prompt]
    comparator = np.stack([_kinds(pair.comparator) for pair in pairs])
    found = []
    for kind in KINDS:
        own, other = (subject == kind).astype(np.int8), (comparator == kind).astype(np.int8)
        if own.any() or other.any():
            part = item_mean(other - own, pairs[0].subject.keys.item_index)
            rates = float(own.mean()), float(other.mean())
            found.append(MistakeRates(kind, *rates, part.value, part.ci_within_range))
    return found


def _kinds(results: Results) -> np.ndarray:
    rows = results.table.select([name for name in _READ if results.has(name)]).to_pylist()
    return np.array([mistake(row) or "" for row in rows])[results.keys.order]
