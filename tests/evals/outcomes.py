"""Results with outcomes that a test chooses."""

import csv

import numpy as np

from evals.results import Pair, Results
from evals.stats.analysis import analyse
from evals.stats.inputs import MethodRuns, Run
from evals.stats.settings import AnalysisSettings

FORMATS = ("symbolic", "english", "polish")
SETTINGS = AnalysisSettings(bootstrap_draws=1000)
# Every value comes once, so that a model of accuracy p gets exactly that share right.
DIFFICULTY = np.random.default_rng(0).permutation(3000) / 3000


def results(correct, **columns):
    rows = np.arange(len(correct))
    return Results.from_columns(
        "memory",
        item=[f"item-{row // 3:04}" for row in rows],
        format=np.resize(FORMATS, len(rows)),
        correct=np.asarray(correct, dtype=bool),
        **columns,
    )


def right(accuracy):
    return accuracy > DIFFICULTY


def pair(subject, comparator, **columns):
    """Make a pair from accuracies. Each further column has the (subject, comparator) rates."""
    return Pair(
        *(
            results(right(accuracy), **{name: right(rates[arm]) for name, rates in columns.items()})
            for arm, accuracy in enumerate((subject, comparator))
        )
    )


def noisy_pair(seed, subject, comparator, items=300):
    """Draw a pair whose items differ in difficulty, so that their formats are correlated."""
    ease = np.repeat(np.random.default_rng(99).uniform(-0.2, 0.2, items), 3)
    generator = np.random.default_rng(seed)
    draws = generator.random((2, items, 3))
    draws[:, :, 1] = draws[:, :, 0]
    return Pair(
        results(draws[0].ravel() < subject + ease), results(draws[1].ravel() < comparator + ease)
    )


def item_means(both):
    difference = both.subject.column("correct").astype(int) - both.comparator.column("correct")
    return difference.reshape(-1, 3).mean(axis=1)


def judged(before, *after, settings=SETTINGS, **facts):
    """Return the findings for one method, sft, with a seed for each pair."""
    return analyse(before, [MethodRuns("sft", [Run(one, **facts) for one in after])], settings)


def steady(after, **facts):
    """Return enough seeds for a verdict. They agree, so the figures are those of one."""
    return [Run(after, **facts)] * 3


def judged_steadily(before, after, settings=SETTINGS, **facts):
    return analyse(before, [MethodRuns("sft", steady(after, **facts))], settings)


def save(path, model):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, model.table.column_names)
        writer.writeheader()
        writer.writerows(model.table.to_pylist())
    return path


def save_pair(folder, both):
    return save(folder / "subject.csv", both.subject), save(
        folder / "comparator.csv", both.comparator
    )
