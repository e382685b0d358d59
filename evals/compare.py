"""Paired statistics from result files made anywhere."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from data_gen.base.errors import InputError
from data_gen.base.files import PathText, user_path
from data_gen.base.validation import validate
from evals.results import Pair, Results, read_results
from evals.results.columns import QUESTION_COLUMNS, check_same_prompts
from evals.results.patterns import Paths, Runs, find_runs, two_files
from evals.stats.analysis import analyse
from evals.stats.findings import Findings
from evals.stats.inputs import MethodRuns, Run
from evals.stats.settings import H51_REFERENCE, AnalysisSettings

_OUTCOMES = ("extracted", "choice_correct", "answer_logprob")
_USED = (*_OUTCOMES, "prompt", "problem")

# This is one pair of files or patterns, or for each method a list with a pair for each seed.
After = Paths | Mapping[str, Sequence[Paths]]


def compare(
    before: Paths,
    after: After | None = None,
    *,
    reference: float = H51_REFERENCE,
    reference_ci: tuple[float, float] | None = None,
    metric: str | None = None,
    filter: str | None = None,
) -> dict[str, Any]:
    """Return the deficit, the recovered shares, their contrasts, the guards and the verdict.

    Result files come in pairs: the subject's, and then the comparator's. The result is plain JSON.

    Args:
        before: The pair of files from before post-training.
        after: The pair from afterwards. For several methods and seeds, write `{method}` and
            `{seed}` in both paths, or map each method's name to a list with a pair for each seed.
            With None, only the deficit is measured.
        reference: The share of the deficit that a method has to beat.
        reference_ci: The reference's own 95% interval. With None, only H51's reference has one.
        metric: The right/wrong column or lm-evaluation-harness metric, if it is not `correct`.
        filter: The answer filter of an lm-evaluation-harness log that has several.
    """
    return findings_of(before, after, reference, reference_ci, metric, filter).to_json()


def findings_of(
    before: Paths,
    after: After | None,
    reference: float,
    reference_ci: tuple[float, float] | None,
    metric: str | None,
    filter: str | None,
) -> Findings:
    interval = {} if reference_ci is None else {"reference_ci": reference_ci}
    settings = validate(AnalysisSettings, {"reference": reference, **interval})
    if settings.reference == "measured":
        raise InputError("Only a study can measure its reference. Give the share to beat.")
    first, methods = read_comparison(before, after, metric, filter)
    return analyse(first, methods, settings)


def read_comparison(
    before: Paths, after: After | None, metric: str | None = None, filter: str | None = None
) -> tuple[Pair, list[MethodRuns]]:
    before = two_files(before, "before")
    runs = _runs(after, before)
    _check_distinct(before, runs)
    first = read_results(before[0], _USED, metric=metric, filter=filter)
    # Each column that describes the question is held by the first file that has it.
    holders = {name: first for name in QUESTION_COLUMNS if first.has(name)}

    def read(path: PathText) -> Results:
        results = read_results(path, _USED, metric=metric, filter=filter)
        for holder in dict.fromkeys([first, *holders.values()]):
            check_same_prompts(holder, results)
        # Prompts are most of a file's memory, and one checked copy of them is enough.
        repeated = [name for name in holders if results.has(name)]
        for name in QUESTION_COLUMNS:
            if results.has(name):
                holders.setdefault(name, results)
        return results.with_table(results.table.drop_columns(repeated))

    start = Pair(first, read(before[1]))
    methods = []
    for name, seeds in runs.items():
        given = [Run(Pair(*map(read, files)), seed) for seed, files in seeds.items()]
        methods.append(_without_copies(name, given, start))
    return start, methods


def _without_copies(name: str, runs: list[Run], before: Pair) -> MethodRuns:
    """Count a copied run once, and doubt a copied file. Nothing else tells the models apart."""
    kept: list[Run] = []
    notes, doubts = [], []
    for run in runs:
        subject, comparator = run.pair.subject, run.pair.comparator
        alike = [one.pair for one in kept if _are_alike(one.pair.subject, subject)]
        if same := next((one for one in alike if _are_alike(one.comparator, comparator)), None):
            notes.append(
                f"{subject.source} and its comparator repeat {same.subject.source} and its own, "
                f"so they count as one seed of {name}."
            )
            continue
        others = [before.comparator, *(one.pair.comparator for one in runs)]
        suspects = [(subject, other) for other in others]
        for earlier in kept:
            suspects += [(subject, earlier.pair.subject), (comparator, earlier.pair.comparator)]
        if copied := next((pair for pair in suspects if _are_alike(*pair)), None):
            doubts.append(
                f"{copied[0].source} has the same outcome on every prompt as {copied[1].source}, "
                "as a copy would. Check that they are two models."
            )
        kept.append(run)
    return MethodRuns(name, kept, notes=tuple(notes), doubts=tuple(doubts))


def _are_alike(one: Results, other: Results) -> bool:
    """Say whether they agree as copies would. Models that are always right or wrong need not be."""
    return 0 < one.accuracy < 1 and all(
        np.array_equal(one.column(name)[one.keys.order], other.column(name)[other.keys.order])
        for name in ("correct", *_OUTCOMES)
        if one.has(name) and other.has(name)
    )


def _runs(after: After | None, before: Paths) -> Runs:
    if after is None:
        return {}
    if not isinstance(after, Mapping):
        return find_runs(after, before)
    runs: Runs = {}
    for name, pairs in after.items():
        files = [two_files(pair, f"Each entry in the list of {name!r}") for pair in pairs]
        if not files:
            raise InputError(f"{name!r} needs a pair of files for each seed.")
        runs[name] = dict(enumerate(files))
    return runs


def _check_distinct(before: Paths, runs: Runs) -> None:
    """Refuse a file that is given twice: it would close any gap, or pass for a trained model."""
    after = [path for seeds in runs.values() for pair in seeds.values() for path in pair]
    # One file twice before is harmless: it shows no deficit.
    uses = Counter({user_path(path).resolve() for path in before})
    uses.update(user_path(path).resolve() for path in after)
    for path, count in uses.items():
        if count > 1:
            raise InputError(
                f"{path} is given {count} times. Each arm needs its own file, before and after "
                "every method and seed: a method is applied to both arms."
            )
