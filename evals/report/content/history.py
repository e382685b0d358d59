"""What a referee asks about forking paths: changes to the analysis, and attempts left unused."""

from itertools import pairwise
from pathlib import Path
from typing import Any

from data_gen.base.errors import InputError
from data_gen.base.files import read_json
from data_gen.base.hashing import hash_file
from evals.arms import ARMS
from evals.report.phrases import moment
from evals.report.shapes import Attempt, EarlierVerdict, History
from evals.results import read_results
from evals.run_folder.reader import FinishedStage, RunFolder
from evals.run_folder.record import Change, changed_keys, read_record
from evals.run_folder.rescue import LONE_PROBES
from evals.run_folder.schema import STAGE_FILES

_POST_TRAINING_FILES = ("problems.json", "rate.json")


def history(run: RunFolder) -> History:
    entries = read_record(run.folder)
    seen = [stage.manifest.finished for stage in _post_training_probes(run)]
    changes = [[], *(changed_keys(a.settings, b.settings) for a, b in pairwise(entries))]
    return {
        "entries": [
            {
                "hash": entry.hash,
                "recorded": moment(entry.recorded),
                # A manifest may keep whole seconds only, and a probe takes no less than that.
                "probes_seen": sum(at < entry.recorded.replace(microsecond=0) for at in seen),
                "changes": changed,
            }
            for entry, changed in zip(entries, changes, strict=False)
        ],
        "unrecorded_changes": _unrecorded(run, entries[-1].settings) if entries else [],
        "altered_files": [path for stage in run.stages.values() for path in _altered(stage)],
        "earlier_verdicts": [_verdict(path) for path in earlier_reports(run)],
        "attempts": [
            _attempt(run, stage)
            for stage in run.unused
            if any(map(stage.has, ("results.jsonl", *_POST_TRAINING_FILES)))
        ],
    }


def earlier_reports(run: RunFolder) -> list[Path]:
    """List the reports of the studies that the folder held before, the oldest first."""
    paths = run.folder.glob("earlier/*/report.json")
    return sorted(paths, key=lambda path: path.parent.name.zfill(9))


def _verdict(path: Path) -> EarlierVerdict:
    report = read_json(path)
    if not isinstance(report, dict) or not {"verdict", "headline"} <= report.keys():
        raise InputError(f"{path} is not a report. Restore it from a copy.")
    return {
        "folder": f"earlier/{path.parent.name}",
        "verdict": str(report["verdict"]),
        "headline": str(report["headline"]),
    }


def _post_training_probes(run: RunFolder) -> list[FinishedStage]:
    """List every probe that shows a recovered share, also those that the study does not use."""
    without_share = {"probe.base", *LONE_PROBES, *(model.probe for model in run.models("before"))}
    return [
        stage
        for stage in [*run.stages.values(), *run.unused]
        if (name := stage.manifest.stage).startswith("probe.") and name not in without_share
    ]


def _unrecorded(run: RunFolder, recorded: dict[str, Any]) -> list[Change]:
    """List where study.json, which the verdict follows, has left the last entry of the record."""
    used = run.study.analysis.model_dump(mode="json")
    plan = recorded.get("posttraining", {})
    if "methods" in plan:
        listed = {name: run.study.method(name) for name in plan["methods"]}
        judged = [name for name, entry in listed.items() if entry.judged and entry.arms == ARMS]
        plan = plan | {"methods": judged}
    in_force = {"methods": run.study.methods, "budget_tokens": run.study.budget_tokens}
    return [
        *changed_keys(recorded.get("analysis", used), used, "analysis."),
        *changed_keys(in_force | plan, plan | in_force, "posttraining."),
    ]


def _altered(stage: FinishedStage) -> list[str]:
    return [
        f"stages/{stage.folder.name}/{name}"
        for name, output in stage.manifest.outputs.items()
        if name in STAGE_FILES
        and stage.has(name)
        and hash_file(stage.folder / name) != output.sha256
    ]


def _attempt(run: RunFolder, stage: FinishedStage) -> Attempt:
    manifest, results = stage.manifest, stage.folder / "results.jsonl"
    changes = None
    if used := run.stages.get(manifest.stage):
        defining = {"version", "settings", "inputs"}
        old, new = (one.manifest.model_dump(include=defining) for one in (stage, used))
        changes = changed_keys(old, new)
    return {
        "stage": manifest.stage,
        "folder": f"stages/{stage.folder.name}",
        "finished": moment(manifest.finished),
        "accuracy": read_results(results, ()).accuracy if results.is_file() else None,
        "changes": changes,
    }
