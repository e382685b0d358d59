"""What an analysis is given. Facts left as None make their guard `not_checked`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from evals.results import Pair

# The keys are the arm, and then the language.
BitsPerByte = Mapping[str, Mapping[str, float]]


@dataclass(frozen=True)
class Run:
    """Both arms after one method with one seed. Mappings are keyed by arm."""

    pair: Pair
    seed: int | None = None
    tokens: Mapping[str, int] | None = None
    probe_problems_trained: int | None = None
    mixed_groups: Mapping[str, float] | None = None
    bits_per_byte: BitsPerByte | None = None


@dataclass(frozen=True)
class MethodRuns:
    """A method's runs. With none, or fewer than `planned_seeds`, it cannot decide the verdict."""

    name: str
    runs: Sequence[Run]
    declared: bool = True
    budget_tokens: int | None = None
    planned_seeds: int | None = None
    # If only the subject was trained, the comparator of each run is the one from before.
    subject_only: bool = False
    # Recovery pretraining is never declared, and yet is not exploratory.
    is_pretraining: bool = False
    # Both are sentences on its files. A note qualifies the verdict, and a doubt bars `supported`.
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
