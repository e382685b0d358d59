"""The study's answer in a few sentences, which claim no more than the verdict does."""

from collections.abc import Callable, Iterator

from evals.report import readings
from evals.report.phrases import (
    interval,
    listed,
    method_name,
    number,
    percent,
    points,
    share_value,
)
from evals.report.shapes import Report
from evals.stats.shapes import DeficitJson, MethodJson, ShareJson


def headline(report: Report) -> str:
    methods = readings.declared(report)
    if report["verdict"] == "invalid":
        faulty = listed(_named(report, lambda method: method["faults"]))
        return (
            f"This study gives no answer: training with {faulty} went over the token budget or "
            "included probe problems."
        )
    if report["verdict"] == "no_deficit":
        return _no_loss(report["before"])
    if not methods:
        return f"{_loss(report)}; no method was declared, so no recovery was tested."
    shares = listed(_closed(name, method["recovered_share"]) for name, method in methods.items())
    answer = f"{_loss(report)}; {shares}, {_conclusion(report)}"
    if _named(report, lambda one: one["conditional_on_runs"] and not readings.has_one_seed(one)):
        answer += ", conditional on these runs"
    return " ".join([f"{answer}.", *_reservations(report)])


def _named(report: Report, holds: Callable[[MethodJson], object]) -> list[str]:
    """Name the declared methods of which something holds."""
    return [method_name(name) for name, one in readings.declared(report).items() if holds(one)]


def _no_loss(before: DeficitJson) -> str:
    text = (
        "No loss was shown, so no recovery can be measured: the subject scored "
        f"{percent(before['subject_accuracy'])} and the comparator "
        f"{percent(before['comparator_accuracy'])}, a difference of "
        f"{points(before['deficit'])} points (95% interval: {interval(before['ci'])})."
    )
    low = before["ci"][0]
    if low is None:
        text += " A loss of any size is not ruled out."
    elif low < 0:
        text += f" A loss of up to {number(-100 * low)} points is not ruled out."
    return text


def _loss(report: Report) -> str:
    lost = f"{-100 * report['before']['deficit']:.1f} points"
    kind = "accuracy" if report["training_wordings"] == "file" else "arithmetic accuracy"
    # Only arms that were matched here show a cause.
    if report["arms_given"]:
        return f"The subject was {lost} behind in {kind}"
    return f"The tokenizer swap cost {lost} of {kind}"


def _closed(name: str, share: ShareJson) -> str:
    method, estimate = method_name(name), share["estimate"]
    is_clear = readings.is_above_zero(share["ci"]) or readings.is_below_zero(share["ci"])
    if estimate is None or not is_clear:
        return f"{method} did not clearly change the gap (share: {share_value(estimate)})"
    if round(estimate, 12) < 0:
        return f"{method} widened the gap by {share_value(-estimate)}"
    return f"{method} closed {share_value(estimate)} of the gap"


def _conclusion(report: Report) -> str:
    if report["reference"] is None:
        return "but no reference share could be measured to hold that against"
    kind = "measured reference" if report["reference_is_measured"] else "reference"
    bar = f"the {kind} share of {share_value(report['reference'])}"
    several = len(readings.declared(report)) > 1
    if report["verdict"] == "supported":
        return f"{'each significantly' if several else 'significantly'} more than {bar}"
    if report["verdict"] == "refuted":
        below = _named(
            report, lambda one: one["below_reference"] and not readings.fired(one, "cannot_refute")
        )
        who = f"and {listed(below)} fell" if several else "which is"
        return f"{who} significantly short of {bar}"
    passing = _named(report, lambda one: one["verdict"] == "supported")
    rest = _named(report, lambda one: one["verdict"] != "supported")
    if passing and rest:
        return f"so {listed(passing)} beat {bar}, while for {listed(rest)} that stays open"
    return f"which leaves open whether {'each' if several else 'it'} beats {bar}"


def _reservations(report: Report) -> Iterator[str]:
    if single := _named(report, readings.has_one_seed):
        yield f"One seed is too few to judge {listed(single)}: it may be the luck of a run."
    if doubted := _named(report, readings.is_blocked):
        yield f"A guard fired for {listed(doubted)}: the gap may have closed for another reason."
    # The answer sets the methods side by side, so it must say if they were not treated alike.
    saw: list[str] = []
    others: list[str] = []
    for name in readings.declared(report):
        group = saw if readings.saw_probes_wordings(report["wordings"][name]) else others
        group.append(method_name(name))
    if saw and others:
        yield f"Unlike {listed(others)}, {listed(saw)} trained on the probe's own wordings."
    if near := _named(report, lambda one: readings.fired(one, "qualifies")):
        yield f"Accuracy is near its ceiling, which may flatter {listed(near)}."
