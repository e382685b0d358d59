"""How far a run has come, from its folder alone."""

from pathlib import Path
from typing import Any

from data_gen.base.files import PathText, user_path
from evals.run_folder.reader import read_index, read_manifest
from evals.run_folder.schema import MANIFEST
from recovery.stages.unfinished import is_alive, partial_folder, read_state


def status(folder: PathText) -> dict[str, Any]:
    """Each stage's state: finished, running, interrupted, failed, ready or waiting."""
    root = user_path(folder)
    index = read_index(root)
    stages = [
        {"name": name} | _stage(root, place or index.ready.get(name))
        for name, place in index.stages.items()
    ]
    finished = all(stage["state"] == "finished" for stage in stages)
    report = root / "report.html"
    return {
        "name": index.name,
        "finished": finished,
        "stages": stages,
        "report": str(report) if finished and report.is_file() else None,
    }


def _stage(root: Path, place: str | None) -> dict[str, Any]:
    if place is None:
        return {"state": "waiting", "folder": None, "seconds": None, "detail": ""}
    folder = root / place
    if (folder / MANIFEST).is_file():
        seconds = read_manifest(folder).cost.seconds
        return {"state": "finished", "folder": place, "seconds": seconds, "detail": ""}
    last = read_state(folder)
    if is_alive(folder):
        state, detail = "running", last.get("pace", "")
    elif "failure" in last:
        state, detail = "failed", last["failure"]
    elif partial_folder(folder).is_dir():
        state = "interrupted"
        detail = f"{last['done']:,}/{last['total']:,} tokens" if "done" in last else ""
    else:
        state, detail = "ready", ""
    return {"state": state, "folder": place, "seconds": last.get("seconds"), "detail": detail}
