"""How a method of post-training was run, by its own files and not by the recipe."""

from evals.run_folder.reader import RunFolder
from evals.run_folder.schema import Sweep


def read_sweep(run: RunFolder, method: str) -> Sweep | None:
    stage = run.stages.get(f"rate.{method}")
    return stage.read("rate.json", Sweep) if stage else None


def trained_wordings(run: RunFolder, method: str) -> str:
    """The sweep's choice comes first, then the method's own setting, then the study's."""
    stages = (run.training(model) for model in run.models("after", method=method))
    if not any(stage.read("problems.json", list[str]) for stage in stages):
        return "none"
    if run.study.training_wordings == "file":
        return "file"
    sweep = read_sweep(run, method)
    own = (sweep.settings if sweep else {}).get("wordings", run.study.method(method).wordings)
    return own or run.study.training_wordings


def trained_lora(run: RunFolder, method: str) -> dict | None:
    """The settings alone do not tell, since a method may train full weights in spite of them."""
    manifest = run.training(run.models("after", method=method)[0]).manifest
    has_adapter = any(name.startswith("model/adapter/") for name in manifest.outputs)
    return manifest.settings.get("lora") if has_adapter else None
