"""What a reader must know before quoting the headline, in the terminal, the report and the card."""

from collections.abc import Iterator
from statistics import fmean

from evals.arms import ARMS
from evals.report.phrases import (
    GUARD_EFFECTS,
    count,
    label,
    listed,
    number,
    probe_wordings,
    sentences,
    verdict_words,
)
from evals.stats.guards import FORGETTING


def cautions(report: dict) -> list[str]:
    found = [sentences([text]) for text in report["qualifications"]]
    found += [*_text_gaps(report), *_guards(report, found), *report["warnings"]]
    if report["arms_given"]:
        found.append("The arms were given as checkpoints, and may differ in more than a tokenizer.")
    if wordings := probe_wordings(report):
        found.append(wordings)
    if report["fixed_shots"]:
        found.append("The probe's shots were fixed, which makes its intervals too narrow.")
    entries, attempts = report["record"]["entries"], report["record"]["attempts"]
    if not entries or entries[0]["probes_seen"]:
        found.append("The analysis was not recorded before the first post-training result.")
    if changed := [entry for entry in entries if entry["changes"]]:
        times = "once" if len(changed) == 1 else f"{len(changed)} times"
        late = " Results had been seen by then." if changed[-1]["probes_seen"] else ""
        found.append(f"The analysis changed {times} after it was first recorded.{late}")
    if earlier := report["record"]["earlier_verdicts"]:
        verdicts = listed(verdict_words(one["verdict"]) for one in earlier)
        found.append(f"Earlier studies in this folder gave: {verdicts}.")
    if report["record"]["unrecorded_changes"]:
        found.append("The analysis differs from the last one that was recorded.")
    if altered := report["record"]["altered_files"]:
        found.append(
            f"{count(len(altered), 'file')} changed after being written, first {altered[0]}."
        )
    if attempts:
        found.append(f"The study leaves out {count(len(attempts), 'finished stage')}.")
    return found


def _text_gaps(report: dict) -> Iterator[str]:
    """Arithmetic may be whole in a model that has lost its language."""
    stages = {"before post-training": ("before", None)}
    stages |= {f"after {label(report, name)}": ("after", name) for name in report["methods"]}

    def bits(role: str, method: str | None, arm: str, language: str) -> float | None:
        if method and arm == "comparator" and report["methods"][method]["subject_only"]:
            role, method = "before", None
        scores = [
            one["languages"][language]
            for one in report["bits_per_byte"]
            if (one["role"], one["method"], one["arm"]) == (role, method, arm)
            and language in one["languages"]
        ]
        return fmean(scores) if scores else None

    for language in dict.fromkeys(n for one in report["bits_per_byte"] for n in one["languages"]):
        gaps, is_behind = [], False
        for when, place in stages.items():
            subject, comparator = (bits(*place, arm, language) for arm in ARMS)
            if subject is not None and comparator is not None:
                is_behind |= not subject <= (1 + FORGETTING) * comparator
                gaps.append(f"{number(subject, '.2f')} against {number(comparator, '.2f')} {when}")
        if is_behind:
            yield (
                f"On {language} text the subject needs more bits per byte than the comparator: "
                f"{listed(gaps)}."
            )


def _guards(report: dict, said: list[str]) -> Iterator[str]:
    lacking: dict[str, list[str]] = {}
    for name, method in report["methods"].items():
        guards = method["guards"].items()
        for guard, found in guards:
            start = sentences([f"For {name}, the {guard} guard fired"])
            if found["status"] == "fired" and not any(text.startswith(start) for text in said):
                yield f"{start} ({GUARD_EFFECTS[found['effect']]}). {found['detail']}"
        if unchecked := [guard for guard, found in guards if found["status"] == "not_checked"]:
            lacking.setdefault(listed(unchecked), []).append(label(report, name))
    for names, methods in lacking.items():
        yield f"Guards not checked for {listed(methods)}: {names}."
