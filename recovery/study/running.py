"""Running or resuming a study."""

import os
import time
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from data_gen.errors import InputError
from recovery.inference.engines import available_engine
from recovery.recipe.loading import Overrides, load_recipe
from recovery.recipe.schema import Recipe
from recovery.study.checks import check_study
from recovery.study.executing import STOP_FILE, Executor
from recovery.study.folder import PINS, Index, check_usable
from recovery.study.graph import Study, build_study
from recovery.study.outputs import Outputs
from recovery.study.pins import Pins
from recovery.study.progress import Display
from recovery.training import stops

PathText = str | os.PathLike[str]


def open_study(recipe: Recipe, out: PathText | None) -> tuple[Study, Outputs]:
    """Writes nothing."""
    root = Path("runs", recipe.name) if out is None else Path(out).expanduser()
    check_usable(root)
    pins = Pins(root / PINS)
    engine: Any = recipe.compute.engine
    if engine == "auto":
        engine = pins.choose("engine", available_engine)
    study = build_study(recipe, engine)
    return study, Outputs(root, study.stages, pins)


def run(
    recipe: PathText,
    *,
    out: PathText | None = None,
    overrides: Overrides = (),
    only: str | None = None,
    subject: PathText | None = None,
    comparator: PathText | None = None,
) -> dict[str, Any] | None:
    """Run or resume a study, and return its report; with `only`, run those stages and no report."""
    loaded = load_recipe(recipe, overrides, {"subject": subject, "comparator": comparator})
    study, outputs = open_study(loaded, out)
    wanted = list(study.stages) if only is None else _select(study, outputs, only)
    pending = [name for name in wanted if not outputs.is_finished(name)]
    index = Index(study, outputs)
    with stops.handled(), Display() as display:
        check_study(study, outputs, pending)
        if len(pending) < len(wanted):
            display.say(
                f"{len(wanted) - len(pending)} of {len(wanted)} stages are finished already"
            )
        (outputs.root / STOP_FILE).unlink(missing_ok=True)
        _work_off(pending, index, display)
        if only is not None:
            return None
        from evals.report import build_report

        index.publish()
        index.record_analysis()
        return build_report(outputs.root)


def _work_off(pending: list[str], index: Index, display: Display) -> None:
    study, outputs = index.study, index.outputs
    executor = Executor(outputs, study.recipe.compute, display)
    posttrained = {name for m in study.models if m.method for name in (m.training, m.probe)}
    index.refresh()
    while pending:
        for name in filter(outputs.folder, pending):
            stage = study.stages[name]
            # An earlier study keeps its place until all input has proved good.
            if stage.kind != "prepare":
                index.publish()
            if name in posttrained:
                index.record_analysis()
            if executor.try_stage(stage):
                pending.remove(name)
                index.refresh()
                stops.stop_if_asked()
                break
        else:
            time.sleep(1)


def _select(study: Study, outputs: Outputs, pattern: str) -> list[str]:
    """The matching stages, after any preparation that they need."""
    chosen = {n for n in study.stages if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}.*")}
    if not chosen:
        groups = dict.fromkeys(name.split(".")[0] for name in study.stages)
        raise InputError(
            f"--only {pattern} matches no stage. They begin with: {', '.join(groups)}."
        )
    for name in reversed(study.stages):
        if name not in chosen or outputs.is_finished(name):
            continue
        for need in study.stages[name].needs:
            if need in chosen or outputs.is_finished(need):
                continue
            if study.stages[need].kind != "prepare":
                raise InputError(f"--only {pattern}: {name} needs {need}. Run that first.")
            chosen.add(need)
    return [name for name in study.stages if name in chosen]
