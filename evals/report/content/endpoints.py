"""A study's further endpoint, as a whole and for each of its files or tasks."""

from collections.abc import Mapping, Sequence

from evals.arms import ARMS
from evals.report.content.outcomes import outcome
from evals.report.parts import Part, parts
from evals.report.shapes import ArmScores, Endpoint, EndpointPart, GradedEndpoint, ScoredEndpoint
from evals.results import Pair
from evals.run_folder.reader import RunFolder
from evals.run_folder.rescue import lone_subjects
from evals.run_folder.schema import ModelEntry

# For each seed, these are the stages that scored the subject and the comparator.
Seeds = Sequence[Sequence[str]]


def endpoint(run: RunFolder, name: str) -> Endpoint:
    def scoring(arms: dict[str, ModelEntry]) -> list[str]:
        return [arms[arm].endpoints[name] for arm in ARMS]

    def pair(stages: Sequence[str]) -> Pair:
        return Pair(*(run.stages[stage].rows() for stage in stages))

    before = scoring(run.arms("before"))
    after = {
        method: [scoring(run.arms("after", method=method, seed=one)) for one in run.seeds(method)]
        for method in run.methods
        if run.study.method(method).is_plain
    }
    stages = [*before, *(stage for seeds in after.values() for arms in seeds for stage in arms)]
    found = list(parts(name, {stage: run.stages[stage].records() for stage in stages}))
    is_graded = all(part.is_graded for part in found)
    # A single graded part would only repeat the whole.
    shown = [] if is_graded and len(found) == 1 else found
    each_part = [_figures(part, before, after) for part in shown]
    entry = run.study.endpoint_entries[name]
    if not is_graded:
        return ScoredEndpoint(title=entry.title, note=entry.note, parts=each_part)
    others = {"base": run.model("base")} if run.models("base") else {}
    others |= lone_subjects(run)
    graded: GradedEndpoint = {
        "title": entry.title,
        "note": entry.note,
        **outcome(pair(before), {method: list(map(pair, one)) for method, one in after.items()}),
        "other_models": {
            label: run.stages[model.endpoints[name]].rows().accuracy
            for label, model in others.items()
        },
        "parts": each_part,
    }
    return graded


def _figures(part: Part, before: Sequence[str], after: Mapping[str, Seeds]) -> EndpointPart:
    return {
        **part.description,
        "before": _arm_scores(part, [before]),
        "methods": {method: _arm_scores(part, seeds) for method, seeds in after.items()},
    }


def _arm_scores(part: Part, seeds: Seeds) -> ArmScores:
    subject, comparator = zip(*seeds, strict=True)
    gap = part.difference(subject, comparator)
    return {
        "subject": part.mean(subject),
        "comparator": part.mean(comparator),
        "estimate": gap.value,
        "ci": gap.ci_within_range,
    }
