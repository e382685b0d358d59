"""Do the 95% intervals cover, and how often is a null study `supported`?

Simulates whole studies with a known true share and gives each to `analyse`. Prints the table in
docs/statistics.md, and exits with 1 if a row that the rules promise misses its mark.

    python benchmarks/coverage.py [--studies N]
"""

import argparse
import math
import sys
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pyarrow as pa
from scipy.special import ndtri

from evals.results import Pair, Results
from evals.stats.analysis import analyse
from evals.stats.findings import Interval, Share
from evals.stats.inputs import MethodRuns, Run
from evals.stats.settings import H51_REFERENCE, AnalysisSettings

FORMATS = ("symbolic", "english", "polish")
SETTINGS = AnalysisSettings(bootstrap_draws=400)


@dataclass(frozen=True)
class World:
    """A model is right where a standard normal difficulty is below the probit of its accuracy.

    So every accuracy, and with them the true share, is known exactly. The difficulty has a part
    for the item, which all its formats share, and a part for the prompt. Each is in turn partly
    common to all models, partly the arm's, the stage's and the seed's.
    """

    items: int = 300
    seeds: int = 1
    seed_sd: float = 0.0
    share: float = H51_REFERENCE
    deficit: float = -37 / 900
    comparator: float = 465 / 900
    comparator_after: float = 0.70
    on_item: float = 0.7
    # Of the difficulty's variance; 0.92 in common gives H51's 13% of discordant prompts.
    parts: tuple[float, float, float, float] = (0.92, 0.03, 0.03, 0.02)
    # The prompts of the first items. The others have one a format.
    large_items: tuple[int, ...] = ()

    @property
    def sizes(self) -> tuple[int, ...]:
        return (*self.large_items, *[len(FORMATS)] * (self.items - len(self.large_items)))

    def study(
        self, generator: np.random.Generator, methods: int = 1
    ) -> tuple[Pair, list[MethodRuns]]:
        sizes = self.sizes

        def noise(variance: float) -> np.ndarray:
            item = generator.standard_normal(self.items, np.float32).repeat(sizes)
            prompt = generator.standard_normal(len(item), np.float32)
            mixed = math.sqrt(self.on_item) * item + math.sqrt(1 - self.on_item) * prompt
            return math.sqrt(variance) * mixed

        common, of_arm, of_stage, of_seed = self.parts
        difficulty = noise(common)
        arms = [difficulty + noise(of_arm) for _ in range(2)]

        def scored(stage: list[np.ndarray], *accuracies: float) -> Pair:
            pairs = zip(stage, accuracies, strict=True)
            return Pair(*(_results(arm + noise(of_seed) < ndtri(p), sizes) for arm, p in pairs))

        def trained(name: str) -> MethodRuns:
            stage = [arm + noise(of_stage) for arm in arms]
            subject = self.comparator_after + self.deficit * (1 - self.share)
            luck = generator.normal(0, self.seed_sd, self.seeds)
            return MethodRuns(
                name, [Run(scored(stage, subject + x, self.comparator_after)) for x in luck]
            )

        start = [arm + noise(of_stage) for arm in arms]
        before = scored(start, self.comparator + self.deficit, self.comparator)
        return before, [trained(f"method-{index}") for index in range(methods)]


@cache
def _probe(sizes: tuple[int, ...]) -> Results:
    formats = [FORMATS[n] if n < len(FORMATS) else str(n) for size in sizes for n in range(size)]
    items = np.arange(len(sizes)).repeat(sizes)
    return Results.from_columns("simulated", item=items.astype(str), format=formats)


def _results(correct: np.ndarray, sizes: tuple[int, ...]) -> Results:
    probe = _probe(sizes)
    return probe.with_table(probe.table.append_column("correct", pa.array(correct)))


def _holds(ci: Interval | None, truth: float) -> bool:
    low, high = ci or (None, None)
    return (low is None or low <= truth) and (high is None or truth <= high)


def _covers(share: Share, truth: float) -> bool:
    return not _holds(share.excluded, truth) if share.excluded else _holds(share.ci, truth)


def simulate(world: World, studies: int, seed: int = 0, methods: int = 1) -> dict[str, float]:
    """How often each thing happened."""
    generator = np.random.default_rng(seed)
    rows = []
    for _ in range(studies):
        found = analyse(*world.study(generator, methods), SETTINGS)
        share = found.methods["method-0"].recovered_share
        rows.append(
            {
                "deficit": _holds(found.before.ci, world.deficit),
                "deficit over prompts": _holds(found.before.ci_prompts, world.deficit),
                "Fieller": _covers(share, world.share),
                "bootstrap": _holds(share.ci_bootstrap, world.share),
                "unbounded": share.shape != "bounded",
                "supported": found.verdict == "supported",
                "refuted": found.verdict == "refuted",
            }
        )
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


FIVE_SEEDS = World(items=3000, seeds=5, seed_sd=0.01)
UNEQUAL = World(items=100, deficit=-0.2)
_ZIPF = tuple(300 // n for n in range(1, 101))
# The last entry says whether the rules promise anything for the row.
SCENARIOS = [
    ("300 items, independent formats", World(on_item=0.0), True),
    ("300 items, correlated formats", World(on_item=0.95), True),
    ("3,000 items, correlated formats", World(items=3000, on_item=0.95), True),
    ("300 items, 5 seeds of 1-point SD", replace(FIVE_SEEDS, items=300), True),
    ("3,000 items, 5 seeds of 1-point SD", FIVE_SEEDS, True),
    ("3,000 items, 3 seeds of 1-point SD", replace(FIVE_SEEDS, seeds=3), False),
    ("3,000 items, 1 seed of 1-point SD", replace(FIVE_SEEDS, seeds=1), False),
    ("100 items, one of 2,000 prompts", replace(UNEQUAL, large_items=(2000,)), True),
    ("100 items, five of 200 prompts", replace(UNEQUAL, large_items=(200,) * 5), True),
    ("100 items, sizes 300/n down to 3", replace(UNEQUAL, large_items=_ZIPF), True),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2500)
    studies = parser.parse_args().studies
    missed = []
    for index, (name, world, promised) in enumerate(SCENARIOS):
        rates = simulate(world, studies, seed=index)
        if not index:
            print(f"| Scenario | {' | '.join(rates)} |\n|---{'|--:' * len(rates)}|")
        print(f"| {name} | {' | '.join(f'{rate:.1%}' for rate in rates.values())} |", flush=True)
        # With unequal items the intervals may be too wide, but never too narrow.
        most = 1 if world.large_items else 0.97
        covers = all(0.93 <= rates[interval] <= most for interval in ("deficit", "Fieller"))
        if promised and not (covers and rates["supported"] <= 0.035):
            missed.append(name)
    if missed:
        sys.exit(f"Outside 93-97% coverage or over 3.5% false support: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
