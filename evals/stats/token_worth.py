"""How many tokens of recovery pretraining one token of post-training was worth.

It is read off the measured points. Nothing is fitted or extrapolated, so the answer is a bound, or
the two points between which pretraining reached the other method's share.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from evals.stats.curves import Point
from evals.stats.estimates import exceeds
from evals.stats.findings import Contrast, Difference, Finding, Findings, Share
from evals.stats.verdict import shows_deficit
from evals.stats.wording import share_text


@dataclass(frozen=True)
class TokenWorth(Finding):
    """Bounds on what a token was worth, by the estimates. Both are None if those say nothing."""

    method: str
    pretraining: str
    sentence: str
    more_than: float | None = None
    at_most: float | None = None
    # This is set where the two methods' contrast puts a bound beyond chance.
    is_shown: bool = False


def token_worth(findings: Findings, curves: Mapping[str, Sequence[Point]]) -> list[TokenWorth]:
    """Set each method of post-training against each mix of pretraining."""
    mixes = [name for name, method in findings.methods.items() if method.is_pretraining]
    return [
        _worth(method, mix, findings, curves)
        for method in findings.methods
        if method not in mixes
        for mix in mixes
    ]


def _worth(
    method: str, mix: str, findings: Findings, curves: Mapping[str, Sequence[Point]]
) -> TokenWorth:
    cannot_tell = f"The data cannot tell what a token of {method} was worth in {mix}"
    end = curves[method][-1]
    if why := _obstacle(method, end, findings):
        return TokenWorth(method, mix, f"{cannot_tell}: {why}.")
    points = [point for point in curves[mix] if _earned(point) is not None]
    target, last = _earned(end) or 0.0, points[-1]
    reached = [not exceeds(target, _earned(point) or 0.0) for point in points]
    contrast = next(c for c in findings.contrasts if {c.first, c.second} == {method, mix})
    goal = f"the {share_text(target)} that {method} recovered in {end.tokens:,.0f}"
    remarks = ""
    if any(point.comparator_damaged for point in (end, *points)):
        remarks += " A fall of the comparator is not counted in these shares."
    if contrast.conditional_on:
        remarks += f" This is conditional on the runs of {' and '.join(contrast.conditional_on)}."

    if not any(reached):
        ratio, is_shown = last.tokens / end.tokens, _is_ahead(method, contrast, end)
        facts = (
            f"in {last.tokens:,.0f} tokens it came to {share_text(_earned(last))}, and never "
            f"reached {goal}"
        )
        sentence = (
            f"A token of {method} was worth more than {_ratio(ratio)} tokens of {mix}: {facts}."
            if is_shown
            else f"{cannot_tell}: {facts}. That would make it more than {_ratio(ratio)} tokens, "
            "but the difference may be chance."
        )
        return TokenWorth(method, mix, sentence + remarks, more_than=ratio, is_shown=is_shown)

    first = reached.index(True)
    if not all(reached[first:]):
        return TokenWorth(method, mix, f"{cannot_tell}: its curve passed {goal}, and fell back.")
    at_most = points[first].tokens / end.tokens
    more_than = points[first - 1].tokens / end.tokens if first else None
    # Only the ends of the curves are tested.
    is_shown = more_than is None and len(points) == 1 and _is_ahead(mix, contrast, last)
    bounds = f"at most {_ratio(at_most)}"
    if more_than is not None:
        bounds = f"between {_ratio(more_than)} and {_ratio(at_most)}"
    claim = (
        f"token of {method} was worth {bounds} tokens of {mix}: after {points[first].tokens:,.0f} "
        f"tokens it had reached {goal}."
    )
    sentence = f"A {claim}" if is_shown else f"By the estimates, which chance may move, a {claim}"
    return TokenWorth(method, mix, sentence + remarks, more_than, at_most, is_shown)


def _obstacle(method: str, end: Point, findings: Findings) -> str | None:
    if not shows_deficit(findings.before):
        return "no deficit was shown"
    if findings.methods[method].faults:
        return f"the runs of {method} are invalid"
    if not end.tokens:
        return f"{method} spent no tokens"
    if not _is_positive(end.recovered_share):
        return f"{method} did not clearly recover anything"
    if end.comparator_damaged and not _is_positive(end.subject_gain):
        return f"the share of {method} comes from a damaged comparator"
    return None


def _earned(point: Point) -> float | None:
    """Return the share without a fall of the comparator, or None if the subject was not behind."""
    if point.before.deficit >= 0:
        return None
    if point.comparator_damaged:
        return point.share_with_comparator_held
    return point.recovered_share.estimate


def _is_ahead(name: str, contrast: Contrast, end: Point) -> bool:
    """Say whether the method leads beyond chance, and not by what happened to the comparators."""
    if contrast.leader != name or contrast.lead_from_comparator:
        return False
    low, high = contrast.subject_difference.ci
    subjects_differ = low is not None and high is not None and (low > 0 or high < 0)
    return subjects_differ or not end.comparator_damaged


def _is_positive(found: Share | Difference) -> bool:
    return found.ci[0] is not None and found.ci[0] > 0


def _ratio(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
