"""How a cure was run, by its own files and not by the recipe."""

from typing import Any

from evals.run_folder.reader import FinishedStage, RunFolder
from evals.run_folder.schema import VARIANT_MARK, Signal, StepEntry, Sweep


def read_sweep(run: RunFolder, step: StepEntry, mark: str = "") -> Sweep | None:
    """`mark` ends the names of a variant's own stages."""
    stage = run.stages.get(f"rate.{step.label}{mark}")
    return stage.read("rate.json", Sweep) if stage else None


def read_signal(run: RunFolder, step: StepEntry) -> Signal | None:
    stage = run.stages.get(f"signal.{step.label}")
    return stage.read("signal.json", Signal) if stage else None


def trained_wordings(run: RunFolder, cure: str) -> str:
    """Return the wordings of all of a cure's steps together, or `none` if it had no problems."""
    found = {step_wordings(run, cure, step) for step in run.study.steps(cure)} - {"none"}
    return "both" if len(found) > 1 else next(iter(found), "none")


def step_wordings(run: RunFolder, cure: str, step: StepEntry) -> str:
    """Return a step's wordings: its sweep's choice, or else its own setting, or the study's."""
    stages = run.step_runs(cure, step)
    if not any(stage.read("problems.json", list[str]) for stage in stages):
        return "none"
    if run.study.training_wordings == "file":
        return "file"
    # A run that a variant has changed followed that variant's sweep, if it had one.
    mark = max("".join(stage.manifest.stage.partition(VARIANT_MARK)[1:]) for stage in stages)
    sweep = read_sweep(run, step, mark)
    own = sweep.settings.get("wordings", step.wordings) if sweep else step.wordings
    return own or run.study.training_wordings


def trained_lora(stage: FinishedStage) -> dict[str, Any] | None:
    """Return the LoRA settings if an adapter was written. A step may ignore those settings."""
    has_adapter = any(name.startswith("model/adapter/") for name in stage.manifest.outputs)
    # A stage that pretrains keeps them in its section of the recipe.
    settings = stage.manifest.settings.get("pretraining", stage.manifest.settings)
    return settings.get("lora") if has_adapter else None
