"""What a referee asks about forking paths: changes to the analysis, and attempts left unused."""

from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

from data_gen.base.errors import InputError
from data_gen.base.files import read_json
from data_gen.base.hashing import hash_file
from evals.arms import ARMS
from evals.results import read_results
from evals.run_folder.reader import FinishedStage, RunFolder
from evals.run_folder.record import changed_keys, read_record
from evals.run_folder.rescue import MIXES
from evals.run_folder.schema import STAGE_FILES

_POST_TRAINING_FILES = ("problems.json", "rate.json")


def history(run: RunFolder) -> dict[str, Any]:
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
    """Those of the studies that the folder held before, oldest first."""
    paths = run.folder.glob("earlier/*/report.json")
    return sorted(paths, key=lambda path: path.parent.name.zfill(9))


def _verdict(path: Path) -> dict[str, str]:
    report = read_json(path)
    if not isinstance(report, dict) or not {"verdict", "headline"} <= report.keys():
        raise InputError(f"{path} is not a report. Restore it from a copy.")
    found = {key: str(report[key]) for key in ("verdict", "headline")}
    return {"folder": f"earlier/{path.parent.name}", **found}


def moment(at: datetime) -> str:
    return at.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _post_training_probes(run: RunFolder) -> list[FinishedStage]:
    """Unused ones too, and recovery pretraining's. A sweep's scores are on validation problems."""
    earlier = {model.probe for model in run.models("before")} | {"probe.base"}
    # Up to release 0.2.0 these went on from the bare transplant, and had no share.
    earlier |= {f"probe.rescue.{mix}" for mix in MIXES}
    return [
        stage
        for stage in [*run.stages.values(), *run.unused]
        if (name := stage.manifest.stage).startswith("probe.") and name not in earlier
    ]


def _unrecorded(run: RunFolder, recorded: dict[str, Any]) -> list[dict]:
    """Where study.json, which the verdict follows, has left the last entry of the record."""
    used = run.study.analysis.model_dump(mode="json")
    plan = recorded.get("posttraining", {})
    if "methods" in plan:
        listed = {name: run.study.method(name) for name in plan["methods"]}
        plan = plan | {"methods": [n for n, m in listed.items() if m.judged and m.arms == ARMS]}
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


def _attempt(run: RunFolder, stage: FinishedStage) -> dict[str, Any]:
    manifest, results = stage.manifest, stage.folder / "results.jsonl"
    used = run.stages.get(manifest.stage)
    defining = {"version", "settings", "inputs"}
    return {
        "stage": manifest.stage,
        "folder": f"stages/{stage.folder.name}",
        "finished": moment(manifest.finished),
        "accuracy": read_results(results, ()).accuracy if results.is_file() else None,
        # None when the study no longer has a stage of this name.
        "changes": used
        and changed_keys(
            manifest.model_dump(include=defining), used.manifest.model_dump(include=defining)
        ),
    }
