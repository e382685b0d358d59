"""Do the 95% intervals cover, and how often is a null study `supported` or `refuted`?

This simulates whole studies with a known true share, and gives each to `analyse`. It prints the
table in docs/statistics.md, and exits with 1 if a row that the rules promise misses its mark.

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
from evals.stats.estimates import ALPHA
from evals.stats.findings import Interval, Share
from evals.stats.inputs import MethodRuns, Run
from evals.stats.settings import H51_REFERENCE, AnalysisSettings
from evals.stats.thresholds import FEWEST_SEEDS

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
    seeds: int = FEWEST_SEEDS
    methods: int = 1
    seed_sd: float = 0.0
    share: float = H51_REFERENCE
    # The subject gains this much more accuracy from each later method than from the first.
    lead: float = 0.0
    deficit: float = -37 / 900
    comparator: float = 465 / 900
    comparator_after: float = 0.70
    on_item: float = 0.7
    # These divide the difficulty's variance. 0.92 in common gives H51's 13% of discordant prompts.
    parts: tuple[float, float, float, float] = (0.92, 0.03, 0.03, 0.02)
    # The first items have this many prompts. The others have one for each format.
    large_items: tuple[int, ...] = ()

    @property
    def sizes(self) -> tuple[int, ...]:
        return (*self.large_items, *[len(FORMATS)] * (self.items - len(self.large_items)))

    def study(self, generator: np.random.Generator) -> tuple[Pair, list[MethodRuns]]:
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

        def trained(index: int) -> MethodRuns:
            stage = [arm + noise(of_stage) for arm in arms]
            subject = self.comparator_after + self.deficit * (1 - self.share)
            subject += self.lead if index else 0
            luck = generator.normal(0, self.seed_sd, self.seeds)
            runs = [Run(scored(stage, subject + x, self.comparator_after)) for x in luck]
            return MethodRuns(f"method-{index}", runs)

        start = [arm + noise(of_stage) for arm in arms]
        before = scored(start, self.comparator + self.deficit, self.comparator)
        return before, [trained(index) for index in range(self.methods)]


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


def simulate(world: World, studies: int, seed: int = 0) -> dict[str, float]:
    """Return how often each interval covered, and how often each verdict came."""
    generator = np.random.default_rng(seed)
    rows = []
    for _ in range(studies):
        found = analyse(*world.study(generator), SETTINGS)
        method = found.methods["method-0"]
        share = method.recovered_share
        rows.append(
            {
                "deficit": _holds(found.before.ci, world.deficit),
                "deficit over prompts": _holds(found.before.ci_prompts, world.deficit),
                "Fieller": _covers(share, world.share),
                "bootstrap": _holds(share.ci_bootstrap, world.share),
                "unbounded": share.shape != "bounded",
                "tested": method.test.applies,
                "supported": found.verdict == "supported",
                "refuted": found.verdict == "refuted",
            }
        )
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


# A recipe that sets nothing gets this study. Its seeds vary by one point.
DEFAULTS = World(methods=2, seed_sd=0.01)
# The test then applies in nearly every study, and not only in those that show the deficit.
LARGE_DEFICIT = replace(DEFAULTS, deficit=-0.15)
# With this lead the second method passes, and `supported` rests on the first alone.
FAR_ABOVE = 0.15
MANY_ITEMS = World(items=3000, seed_sd=0.01)
UNEQUAL = World(items=100, deficit=-0.2)
_ZIPF = tuple(300 // n for n in range(1, 101))


@dataclass(frozen=True)
class Scenario:
    name: str
    world: World
    # A scenario for which the rules promise nothing cannot fail the run.
    promised: bool = True
    # It gets this multiple of --studies.
    weight: int = 1


SCENARIOS = [
    Scenario("Defaults, both at the reference", DEFAULTS, weight=2),
    Scenario("Defaults, one far above", replace(DEFAULTS, lead=FAR_ABOVE), weight=2),
    Scenario("Defaults, 15-point deficit, both at the reference", LARGE_DEFICIT, weight=2),
    Scenario(
        "Defaults, 15-point deficit, one far above",
        replace(LARGE_DEFICIT, lead=FAR_ABOVE),
        weight=2,
    ),
    Scenario("300 items, independent formats", World(on_item=0.0)),
    Scenario("300 items, correlated formats", World(on_item=0.95)),
    Scenario("3,000 items, correlated formats", World(items=3000, on_item=0.95)),
    Scenario("300 items, 5 seeds of 1-point SD", World(seeds=5, seed_sd=0.01)),
    Scenario("3,000 items, 5 seeds of 1-point SD", replace(MANY_ITEMS, seeds=5)),
    Scenario("3,000 items, 3 seeds of 1-point SD", MANY_ITEMS, promised=False),
    Scenario("3,000 items, 2 seeds of 1-point SD", replace(MANY_ITEMS, seeds=2), promised=False),
    Scenario("3,000 items, 1 seed of 1-point SD", replace(MANY_ITEMS, seeds=1), promised=False),
    Scenario("100 items, one of 2,000 prompts", replace(UNEQUAL, large_items=(2000,))),
    Scenario("100 items, five of 200 prompts", replace(UNEQUAL, large_items=(200,) * 5)),
    Scenario("100 items, sizes 300/n down to 3", replace(UNEQUAL, large_items=_ZIPF)),
]


def broken_promises(world: World, rates: dict[str, float], studies: int) -> list[str]:
    """Name the columns that miss their mark by over three standard errors of the simulation."""
    # With unequal items the intervals may be too wide, but never too narrow.
    coverage = (1 - 2 * ALPHA, 1 if world.large_items else 0.97)
    marks = dict.fromkeys(("deficit", "Fieller"), coverage)
    marks |= dict.fromkeys(("supported", "refuted"), (0, ALPHA))

    def slack(rate: float) -> float:
        return 3 * math.sqrt(rate * (1 - rate) / studies)

    return [
        name
        for name, (low, high) in marks.items()
        if not low - slack(low) <= rates[name] <= high + slack(high)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1250, help="The studies for each row.")
    asked = parser.parse_args().studies
    missed = []
    for index, scenario in enumerate(SCENARIOS):
        studies = asked * scenario.weight
        rates = simulate(scenario.world, studies, seed=index)
        if index == 0:
            print(f"| Scenario | {' | '.join(rates)} |\n|---{'|--:' * len(rates)}|")
        cells = " | ".join(f"{rate:.1%}" for rate in rates.values())
        print(f"| {scenario.name} | {cells} |", flush=True)
        if scenario.promised and (broken := broken_promises(scenario.world, rates, studies)):
            missed.append(f"{scenario.name} ({', '.join(broken)})")
    if missed:
        sys.exit(f"Outside 95-97% coverage, or over 2.5% false verdicts: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
