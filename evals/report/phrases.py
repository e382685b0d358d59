"""Figures in words, the same in the page, the Markdown, the LaTeX table and the terminal."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from evals.report.document import Cell, Table, Tone
from evals.stats.thresholds import FEWEST_TESTED_SEEDS
from evals.stats.wording import is_wild, share_text

NONE = "–"
STAGE = ("Subject", "Comparator", "Deficit, points")
GUARD_EFFECTS = {
    "blocks": "blocks support",
    "cannot_refute": "cannot refute",
    "qualifies": "qualifies the answer",
    "warns": "warning",
}
# It marks a share that a fall of the comparator flatters.
DAMAGED = "comparator fell"
# It marks a share that is not tested against the reference for want of seeds.
ONE_SEED = "one seed"
_SEEN_WORDINGS = ("probe", "both", "file")
_METHOD_NAMES = {
    "sft": "SFT",
    "grpo": "GRPO",
    "without_math": "Pretraining without math",
    "with_math": "Pretraining with math",
}
_VERDICT_TONES: dict[str, Tone] = {
    "supported": "good",
    "refuted": "bad",
    "invalid": "bad",
    "inconclusive": "warn",
    "no_deficit": "quiet",
}


def number(value: float | None, style: str = ".1f") -> str:
    if value is None:
        return NONE
    # Rounding noise must not give a zero a sign; a small true value keeps its own.
    value = round(value, 12) + 0.0
    return format(value, style if value else style.lstrip("+")).replace("-", "−")


def percent(value: float | None) -> str:
    return NONE if value is None else number(100 * value) + "%"


def share_value(value: float | None) -> str:
    """For any ratio of gaps, which unlike an accuracy can be wild."""
    return NONE if value is None else share_text(value).replace("-", "−")


def points(value: float | None) -> str:
    return NONE if value is None else number(100 * value, "+.1f")


def tokens(count: float | None) -> str:
    """To three significant figures."""
    if count is None:
        return NONE
    count = float(f"{count:.3g}")
    for scale, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= scale:
            return f"{count / scale:g}{suffix}"
    return f"{count:g}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def listed(words: Iterable[str]) -> str:
    *rest, last = words
    return f"{', '.join(rest)} and {last}" if rest else last


def interval(ends: Sequence[float | None] | None, unit: Callable[[float], str] = points) -> str:
    if ends is None:
        return NONE
    low, high = ends
    if low is None:
        return "unbounded" if high is None else f"up to {unit(high)}"
    return f"{unit(low)} or more" if high is None else f"{unit(low)} to {unit(high)}"


def difference(found: dict) -> Cell:
    return Cell(points(found["estimate"]), interval(found["ci"]))


def nats(found: dict) -> Cell:
    unit = partial(number, style="+.2f")
    return Cell(unit(found["estimate"]), interval(found["ci"], unit))


def deficit(found: dict) -> Cell:
    return Cell(points(found["deficit"]), interval(found["ci"]))


def stage(found: dict) -> list[Cell]:
    """The cells under the headings STAGE."""
    accuracies = (found["subject_accuracy"], found["comparator_accuracy"])
    return [*(Cell(percent(accuracy)) for accuracy in accuracies), deficit(found)]


def stages(report: dict, part: dict | None = None) -> list[tuple[str, dict]]:
    """The deficit before and after each method, on the whole probe or on a part of it."""
    part = part or report
    after = [(f"After {label(report, name)}", m["after"]) for name, m in part["methods"].items()]
    return [("Before", part["before"]), *after]


def summary(report: dict) -> Table:
    shares = [Cell(""), *(marked_share(m) for m in report["methods"].values())]
    return Table(
        "",
        ["Stage", *STAGE, "Recovered share"],
        [
            [name, *stage(found), cell]
            for (name, found), cell in zip(stages(report), shares, strict=True)
        ],
    )


def share(found: dict) -> Cell:
    if found["estimate"] is None:
        return Cell("undefined")
    ends = share_interval(found["ci"])
    if found["excluded"] and not all(map(is_wild, found["excluded"])):
        ends += f", except {share_interval(found['excluded'])}"
    return Cell(share_value(found["estimate"]), ends)


def share_interval(ends: Sequence[float | None] | None) -> str:
    low, high = ends or (None, None)
    if low is not None and high is not None and is_wild(low) and is_wild(high):
        return "too wide to tell" if low < 0 < high else share_value(low)
    return interval(ends, share_value)


def marked_share(found: dict) -> Cell:
    """Of a method, or of a point on its curve."""
    cell = share(found["recovered_share"])
    if not found["comparator_damaged"]:
        return cell
    return Cell(cell.text, ", ".join(filter(None, [cell.detail, DAMAGED])), "warn")


def reference(report: dict) -> Cell:
    if report["reference"] is None:
        return Cell("undefined")
    ends = report["reference_ci"]
    return Cell(share_value(report["reference"]), share_interval(ends) if ends else "")


def verdict(found: dict) -> Cell:
    """Of a report, or of one of its methods."""
    if found["verdict"] is None:
        return Cell("not judged", tone="quiet")
    return Cell(verdict_words(found["verdict"]), tone=_VERDICT_TONES[found["verdict"]])


def verdict_words(name: str) -> str:
    """A wide interval shows no deficit, and does not show that there is none."""
    return "no deficit shown" if name == "no_deficit" else name


def is_about_h51(report: dict) -> bool:
    return "h51" in f"{report['name']} {report['note']}".lower()


def reconstruction(report: dict) -> str:
    return is_about_h51(report) * (
        " The probe and the protocol are our reconstruction of those behind H51: we found neither "
        "the original code nor its items."
    )


def method_name(name: str) -> str:
    return _METHOD_NAMES.get(name, name)


def sentences(found: Iterable[str]) -> str:
    """Sentences from the statistics, with the methods spelled as in the rest of the report."""
    return re.sub(r"[^\s,]*[^\s,.:]", lambda word: method_name(word[0]), " ".join(found))


def label(report: dict, name: str) -> str:
    """The name of a method, marked wherever its figures are no part of a valid verdict."""
    method = report["methods"][name]
    marks = []
    if not (method["declared"] or method["is_pretraining"]):
        marks.append("subject only" if method["subject_only"] else "exploratory")
    if method["faults"]:
        marks.append("invalid")
    return method_name(name) + (f" ({', '.join(marks)})" if marks else "")


def step_label(report: dict, cure: str, step: str) -> str:
    """Name a step of a cure. That of a single method goes by the method's label."""
    return label(report, cure) if cure == step else f"{label(report, cure)}: {method_name(step)}"


def steps_of(report: dict, cure: str) -> dict[str, dict]:
    """Return each step's part of `spending`, which holds its sweep and its signal check."""
    spending = report["spending"][cure]
    return spending.get("steps", {cure: spending})


def declared(report: dict) -> dict[str, dict]:
    return {name: method for name, method in report["methods"].items() if method["declared"]}


def contrasts(report: dict) -> list[str]:
    """A sentence for each pair that differs, and one for all the others."""
    found = report["contrasts"]
    shown = [sentences([one["sentence"]]) for one in found if one["leader"] or len(found) == 1]
    if rest := len(found) - len(shown):
        which = f"the other {count(rest, 'pair')}" if shown else f"any of the {rest} pairs"
        shown.append(f"No difference was shown for {which} of methods. One may still exist.")
    return shown


def probe_wordings(report: dict) -> str | None:
    """The caution on the methods that saw the probe's own wordings, if any did."""
    names = [name for name, kind in report["wordings"].items() if kind in _SEEN_WORDINGS]
    if not names:
        return None
    who = (
        "Post-training"
        if len(names) == len(report["wordings"])
        else listed(map(method_name, names))
    )
    return f"{who} used the probe's own wordings, so a gain may be one of format."


def has_deficit(report: dict) -> bool:
    high = report["before"]["ci"][1]
    return high is not None and high < 0


def has_one_seed(method: dict) -> bool:
    return len(method["runs"]) < FEWEST_TESTED_SEEDS


def headline(report: dict) -> str:
    before, methods = report["before"], declared(report)
    if report["verdict"] == "invalid":
        faulty = listed(method_name(name) for name in methods if methods[name]["faults"])
        return (
            f"This study gives no answer: training with {faulty} went over the token budget or "
            "included probe problems."
        )
    if report["verdict"] == "no_deficit":
        low = before["ci"][0]
        size = "any size" if low is None else f"up to {number(-100 * low)} points"
        return (
            "No loss was shown, so no recovery can be measured: the subject scored "
            f"{percent(before['subject_accuracy'])} and the comparator "
            f"{percent(before['comparator_accuracy'])}, a difference of "
            f"{points(before['deficit'])} points (95% interval: {interval(before['ci'])})."
            + f" A loss of {size} is not ruled out."
            * (low is None or low < 0)
        )
    lost = f"{-100 * before['deficit']:.1f} points"
    kind = "accuracy" if report["training_wordings"] == "file" else "arithmetic accuracy"
    # Only arms that were matched here show a cause.
    cost = (
        f"The subject was {lost} behind in {kind}"
        if report["arms_given"]
        else f"The tokenizer swap cost {lost} of {kind}"
    )
    if not methods:
        return f"{cost}; no method was declared, so no recovery was tested."
    shares = listed(_closed(name, method) for name, method in methods.items())
    sentence = f"{cost}; {shares}, {_conclusion(report, methods)}"
    if any(m["conditional_on_runs"] and not has_one_seed(m) for m in methods.values()):
        sentence += ", conditional on these runs"
    sentence += "."
    if single := [method_name(name) for name in methods if has_one_seed(methods[name])]:
        sentence += f" One seed is too few to judge {listed(single)}: it may be the luck of a run."
    if doubted := [method_name(name) for name in methods if is_blocked(methods[name])]:
        sentence += (
            f" A guard fired for {listed(doubted)}: the gap may have closed for another reason."
        )
    # The sentence sets the methods side by side, so it must say if they were not treated alike.
    saw = [method_name(name) for name in methods if report["wordings"][name] in _SEEN_WORDINGS]
    if saw and (others := [name for name in map(method_name, methods) if name not in saw]):
        sentence += f" Unlike {listed(others)}, {listed(saw)} trained on the probe's own wordings."
    if near := [method_name(name) for name in methods if _fired(methods[name], "qualifies")]:
        sentence += f" Accuracy is near its ceiling, which may flatter {listed(near)}."
    return sentence


def _closed(name: str, method: dict) -> str:
    found = method["recovered_share"]
    estimate, (low, high) = found["estimate"], found["ci"]
    if (low is None or low <= 0) and (high is None or high >= 0):
        return (
            f"{method_name(name)} did not clearly change the gap (share: {share_value(estimate)})"
        )
    if round(estimate, 12) < 0:
        return f"{method_name(name)} widened the gap by {share_value(-estimate)}"
    return f"{method_name(name)} closed {share_value(estimate)} of the gap"


def _fired(method: dict, effect: str) -> bool:
    return any(g["status"] == "fired" and g["effect"] == effect for g in method["guards"].values())


def is_blocked(method: dict) -> bool:
    """It looks better than the reference, and a guard says not to believe that."""
    return bool(method["plain_reading"]) and _fired(method, "blocks")


def _conclusion(report: dict, methods: dict[str, dict]) -> str:
    if report["reference"] is None:
        return "but no reference share could be measured to hold that against"
    kind = "measured reference" if report["reference_is_measured"] else "reference"
    bar = f"the {kind} share of {share_value(report['reference'])}"
    several = len(methods) > 1
    if report["verdict"] == "supported":
        return f"{'each ' * several}significantly more than {bar}"
    if report["verdict"] == "refuted":
        below = [
            method_name(name)
            for name, method in methods.items()
            if method["below_reference"] and not _fired(method, "cannot_refute")
        ]
        who = f"and {listed(below)} fell" if several else "which is"
        return f"{who} significantly short of {bar}"
    passing = [method_name(name) for name in methods if methods[name]["verdict"] == "supported"]
    rest = [method_name(name) for name in methods if method_name(name) not in passing]
    if passing and rest:
        return f"so {listed(passing)} beat {bar}, while for {listed(rest)} that stays open"
    return f"which leaves open whether {'each' if several else 'it'} beats {bar}"
