"""The figures beside the verdict: parts of the probe, kinds of mistake, and gaps to the base."""

from collections.abc import Mapping, Sequence

from data_gen.items import ProbeSettings
from data_gen.problems import ProblemSettings
from evals.report.shapes import FirstItems, GapsToBase, MethodOutcome, Mistakes, Outcome, Stratum
from evals.results import Pair
from evals.run_folder.reader import RunFolder
from evals.stats.analysis import deficit, gap, recovered_share
from evals.stats.breakdowns import STRATA, Cut, break_down
from evals.stats.cells import BothArms
from evals.stats.guards import is_comparator_damaged
from evals.stats.mistake_rates import mistake_rates
from evals.stats.shapes import DifferenceJson, MistakeRatesJson, RecoveryJson

# Each method has a pair for each seed.
After = Mapping[str, Sequence[Pair]]


def outcome(before: Pair, after: After) -> Outcome:
    return {
        "before": deficit(before).to_json(),
        "methods": {name: _method_outcome(before, pairs) for name, pairs in after.items()},
    }


def _method_outcome(before: Pair, pairs: Sequence[Pair]) -> MethodOutcome:
    return {
        "after": deficit(*pairs).to_json(),
        "recovered_share": recovered_share(before, pairs).to_json(),
    }


def breakdowns(before: Pair, after: After) -> dict[str, list[Stratum]]:
    def on_stratum(cut: Cut) -> Outcome:
        return outcome(cut(before), {name: list(map(cut, pairs)) for name, pairs in after.items()})

    return break_down(before, STRATA, on_stratum)


def first_items(run: RunFolder, before: Pair, after: After, reference: float) -> FirstItems | None:
    """Return the figures on the first items of a generated probe that has more than those."""
    items = run.study.analysis.standard_items
    if len(before.subject.levels("item")) <= items or run.study.training_wordings == "file":
        return None
    start = before.first_items(items)
    methods: dict[str, RecoveryJson] = {}
    for name, whole in after.items():
        pairs = [pair.first_items(items) for pair in whole]
        stages = BothArms([start], start), BothArms(pairs, start)
        is_damaged = is_comparator_damaged(*stages, reference)
        methods[name] = {**_method_outcome(start, pairs), "comparator_damaged": is_damaged}
    return {
        "is_standard_probe": _is_standard_probe(run, items),
        "before": deficit(start).to_json(),
        "methods": methods,
    }


def _is_standard_probe(run: RunFolder, items: int) -> bool:
    """Say whether the default settings would ask exactly the probe's first `items`."""
    recipe = run.study.recipe
    asked = recipe.get("problems", {}), recipe.get("probe", {}) | {"items": items}
    standard = ProblemSettings(), ProbeSettings()
    return asked == tuple(settings.model_dump(mode="json") for settings in standard)


def mistakes(before: Pair, after: After) -> Mistakes:
    def rates(pairs: Sequence[Pair]) -> list[MistakeRatesJson]:
        return [kind.to_json() for kind in mistake_rates(pairs)]

    return {
        "before": rates([before]),
        "methods": {name: rates(pairs) for name, pairs in after.items()},
    }


def gaps_to_base(run: RunFolder, before: Pair, after: After) -> GapsToBase | None:
    if not run.models("base"):
        return None
    base = run.results(run.model("base"))

    def gaps(pairs: Sequence[Pair]) -> dict[str, DifferenceJson]:
        return {
            "subject": gap([pair.subject for pair in pairs], base).to_json(),
            "comparator": gap([pair.comparator for pair in pairs], base).to_json(),
        }

    return {
        "accuracy": base.accuracy,
        "before": gaps([before]),
        "methods": {name: gaps(pairs) for name, pairs in after.items()},
    }
