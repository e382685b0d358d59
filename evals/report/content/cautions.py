"""What a reader must know before quoting the headline, in the terminal, the report and the card."""

from collections.abc import Iterator
from statistics import fmean

from evals.arms import ARMS
from evals.report.phrases import (
    GUARD_EFFECTS,
    count,
    label,
    listed,
    method_name,
    number,
    sentences,
    verdict_words,
)
from evals.report.shapes import History, Report
from evals.report.summary import wordings_caution
from evals.run_folder.reader import RunFolder
from evals.stats.guards import FORGETTING


def cautions(report: Report) -> list[str]:
    qualifications = [sentences([text]) for text in report["qualifications"]]
    found = [*qualifications, *_text_gaps(report), *_guards(report, qualifications)]
    found += report["warnings"]
    if report["arms_given"]:
        found.append("The arms were given as checkpoints, and may differ in more than a tokenizer.")
    if wordings := wordings_caution(report):
        found.append(wordings)
    if report["fixed_shots"]:
        found.append("The probe's shots were fixed, which makes its intervals too narrow.")
    return [*found, *_forking_paths(report["record"])]


def unmatched_chains(run: RunFolder) -> Iterator[str]:
    for name in run.methods:
        if steps := run.study.method(name).unmatched_steps:
            yield (
                f"In {name}, only the subject had {' and '.join(steps)}. The arms were not trained "
                "alike, so that cure is outside the verdict."
            )


def grader_warnings(run: RunFolder) -> list[str]:
    """Warn where the stored grades or rewards came from another version of the grader."""
    found = []
    views = [run, *map(run.variant, run.study.variants)]
    # Variants share probes with the study and with each other, and each must count once.
    probes = {model.probe for view in views for model in view.study.models}
    if changed := sum(len(run.stages[probe].regraded) for probe in probes):
        found.append(
            f"The grader was corrected since this study was scored, and {changed:,} of the stored "
            "completions now have another grade."
        )
    found += [
        f"Some runs of {method_name(name)} were rewarded by an earlier grader than the others. "
        "Repeat `recovery run`, which trains those again."
        for view in views
        for name in view.methods
        if len(_rewarding_graders(view, name)) > 1
    ]
    return list(dict.fromkeys(found))


def _rewarding_graders(run: RunFolder, method: str) -> set[int]:
    return {
        stage.manifest.grader
        for model in run.models("after", method=method)
        for stage in run.trainings(model)
        if any(update.reward is not None for update in stage.updates)
    }


def _forking_paths(record: History) -> Iterator[str]:
    entries = record["entries"]
    if not entries or entries[0]["probes_seen"]:
        yield "The analysis was not recorded before the first post-training result."
    if changed := [entry for entry in entries if entry["changes"]]:
        times = "once" if len(changed) == 1 else f"{len(changed)} times"
        late = " Results had been seen by then." if changed[-1]["probes_seen"] else ""
        yield f"The analysis changed {times} after it was first recorded.{late}"
    if earlier := record["earlier_verdicts"]:
        verdicts = listed(verdict_words(one["verdict"]) for one in earlier)
        yield f"Earlier studies in this folder gave: {verdicts}."
    if record["unrecorded_changes"]:
        yield "The analysis differs from the last one that was recorded."
    if altered := record["altered_files"]:
        yield f"{count(len(altered), 'file')} changed after being written, first {altered[0]}."
    if attempts := record["attempts"]:
        yield f"The study leaves out {count(len(attempts), 'finished stage')}."


def _text_gaps(report: Report) -> Iterator[str]:
    """Name each language in which the subject is behind. Its arithmetic may be whole even so."""
    stages: dict[str, str | None] = {"before post-training": None}
    stages |= {f"after {label(report, name)}": name for name in report["methods"]}
    languages = (language for one in report["bits_per_byte"] for language in one["languages"])
    for language in dict.fromkeys(languages):
        gaps, is_behind = [], False
        for when, method in stages.items():
            subject, comparator = (_bits(report, method, arm, language) for arm in ARMS)
            if subject is None or comparator is None:
                continue
            # Written so, a NaN counts as behind.
            if not subject <= (1 + FORGETTING) * comparator:
                is_behind = True
            gaps.append(f"{number(subject, '.2f')} against {number(comparator, '.2f')} {when}")
        if is_behind:
            yield (
                f"On {language} text the subject needs more bits per byte than the comparator: "
                f"{listed(gaps)}."
            )


def _bits(report: Report, method: str | None, arm: str, language: str) -> float | None:
    """Return an arm's mean over the seeds after a method, or with None, its score before any."""
    if method and arm == "comparator" and report["methods"][method]["subject_only"]:
        method = None
    place = ("after" if method else "before", method, arm)
    scores = [
        score
        for one in report["bits_per_byte"]
        if (one["role"], one["method"], one["arm"]) == place
        and (score := one["languages"].get(language)) is not None
    ]
    return fmean(scores) if scores else None


def _guards(report: Report, said: list[str]) -> Iterator[str]:
    """Tell of each guard that lacked its data, or that fired and is not among what was `said`."""
    lacking: dict[str, list[str]] = {}
    for name, method in report["methods"].items():
        guards = method["guards"].items()
        for guard, found in guards:
            start = sentences([f"For {name}, the {guard} guard fired"])
            if found["status"] == "fired" and not any(text.startswith(start) for text in said):
                yield f"{start} ({GUARD_EFFECTS[found['effect']]}). {found['detail']}"
        unchecked = ["validity"] if method["is_pretraining"] else []
        unchecked += [guard for guard, found in guards if found["status"] == "not_checked"]
        if unchecked:
            lacking.setdefault(listed(unchecked), []).append(label(report, name))
    for names, methods in lacking.items():
        yield f"Guards not checked for {listed(methods)}: {names}."
