"""The questions that several parts of a report ask of its findings."""

from evals.stats.findings import GuardEffect
from evals.stats.shapes import Ends, FindingsJson, MethodJson
from evals.stats.thresholds import FEWEST_TESTED_SEEDS


def is_below_zero(ci: Ends) -> bool:
    return ci[1] is not None and ci[1] < 0


def is_above_zero(ci: Ends) -> bool:
    return ci[0] is not None and ci[0] > 0


def has_deficit(report: FindingsJson) -> bool:
    return is_below_zero(report["before"]["ci"])


def declared(report: FindingsJson) -> dict[str, MethodJson]:
    return {name: method for name, method in report["methods"].items() if method["declared"]}


def has_one_seed(method: MethodJson) -> bool:
    return len(method["runs"]) < FEWEST_TESTED_SEEDS


def fired(method: MethodJson, effect: GuardEffect) -> list[str]:
    """Name the guards with this effect that fired for the method."""
    return [
        name
        for name, guard in method["guards"].items()
        if guard["status"] == "fired" and guard["effect"] == effect
    ]


def is_blocked(method: MethodJson) -> bool:
    """Say whether it looks better than the reference, while a guard says not to believe that."""
    return bool(method["plain_reading"] and fired(method, "blocks"))


def saw_probes_wordings(wordings: str) -> bool:
    # The splits of a problem file share their wordings.
    return wordings in ("probe", "both", "file")
