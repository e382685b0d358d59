"""Which checks a recipe calls for on this machine, and the file of their results."""

import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from data_gen.base.destinations import writing
from data_gen.base.errors import InputError, missing_extra
from data_gen.base.files import PathText, read_json, user_path, write_json
from data_gen.base.format_version import FORMAT_VERSION
from evals.run_folder.reader import read_index
from recovery.compute import devices, stops
from recovery.compute.progress import Display
from recovery.graphs import build_graph
from recovery.graphs.graph import Engines, Graph
from recovery.inference.engines import available_engine, check_engine
from recovery.machine import hardware, host
from recovery.machine.checks import Check, Finding, Skipped, attempt, run_apart
from recovery.machine.estimates import WORK_KINDS, Estimator, Shape
from recovery.machine.measurements import DOCTOR_FILE, speed_settings, workload
from recovery.machine.preflight import SHORT_CHECKS, with_passed_gpu_paths
from recovery.models import hub
from recovery.models.known_shapes import QWEN_1_5B, known_config
from recovery.recipe.loader import Overrides, apply_overrides, load_recipe
from recovery.recipe.sections import checked_recipe
from recovery.recipe.study import StudyRecipe
from recovery.running.disk import disk_needs
from recovery.running.index import check_usable
from recovery.running.runner import open_run

# On a CPU, a larger model would take many minutes to measure.
_MOST_CPU_PARAMETERS = 50_000_000


def doctor(
    recipe: PathText | None = None, *, out: PathText | None = None, overrides: Overrides = ()
) -> dict[str, Any]:
    """Try every path that the study would take on this machine, with nothing downloaded.

    The result is also written to doctor.json in the run folder, where `plan` finds the speeds.
    """
    loaded = load_recipe(recipe or "demo", overrides)
    root = Path("runs", loaded.name if recipe else "") if out is None else user_path(out)
    _check_own_file(root)
    found = attempt("device", partial(host.device, loaded.compute))
    if found.status == "failed":
        graph = build_graph(loaded)
    else:
        graph = open_run(loaded, root)[0] if recipe else _any_graph(overrides)
    checks = []
    with stops.handled(), Display() as display, _scratch(root) as scratch:
        examination = _Examination(graph, root, Path(scratch), is_named=recipe is not None)
        for check in examination.checks(found):
            display.say(f"{check.status} {check.name}")
            checks.append(check)
    speeds = {
        c.name.removeprefix("speed of "): c.figures
        for c in checks
        if c.name.startswith("speed of ") and c.figures
    }
    gpus = devices.driver_gpus() if found.status == "passed" and devices.on_gpu() else []
    result = {
        "format_version": FORMAT_VERSION,
        "recipe": loaded.name if recipe else None,
        "passed": all(check.status != "failed" for check in checks),
        "checks": list(map(asdict, checks)),
        "measured": {
            "settings": speed_settings(graph),
            "device": gpus[0]["name"] if gpus else "the CPU",
            "work": speeds,
        },
        "model_type": examination.config["model_type"],
        "compute": graph.recipe.compute.model_dump(mode="json", exclude={"vllm_servers"}),
        "machine": host.describe(),
    }
    write_json(root / DOCTOR_FILE, result)
    return result | {"file": str(root / DOCTOR_FILE)}


def _any_graph(overrides: Overrides) -> Graph:
    """Without a recipe: the demo's stages, with the settings that suit this machine."""
    values = load_recipe("demo").model_dump(mode="json")
    values["compute"] = {"precision": "bf16" if devices.on_gpu() else "fp32"}
    apply_overrides(values, overrides)
    recipe = checked_recipe(StudyRecipe, values)
    engine = available_engine() if recipe.compute.engine == "auto" else recipe.compute.engine
    return build_graph(recipe, Engines(engine, recipe.compute.probe_engine))


def _check_own_file(root: Path) -> None:
    check_usable(root)
    if (root / DOCTOR_FILE).exists():
        earlier = read_json(root / DOCTOR_FILE)
        if not (isinstance(earlier, dict) and {"format_version", "checks"} <= earlier.keys()):
            raise InputError(f"{root / DOCTOR_FILE} is not ours to replace. Choose another --out.")


def _scratch(root: Path) -> tempfile.TemporaryDirectory[str]:
    """In the run folder, since its file system is among the things to try."""
    with writing(root):
        root.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix=".doctor-", dir=root)


@dataclass
class _Examination:
    graph: Graph
    root: Path
    scratch: Path
    # Whether the user named a recipe, whose sizes then matter.
    is_named: bool

    @cached_property
    def real_config(self) -> dict[str, Any] | None:
        """None where only a download could tell."""
        recipe = self.graph.recipe
        if recipe.built_architecture:
            return recipe.built_architecture if self.is_named else None
        name = recipe.shaping_model
        return hub.config_at_hand(name) or known_config(name)

    @property
    def config(self) -> dict[str, Any]:
        return self.real_config or QWEN_1_5B

    @cached_property
    def estimator(self) -> Estimator:
        shape = self.real_config and Shape.of(self.real_config)
        return Estimator(shape or None, self.graph.recipe.compute)

    def checks(self, device: Check) -> Iterator[Check]:
        compute = self.graph.recipe.compute
        yield device
        yield attempt("driver", host.driver)
        yield attempt("locks", partial(host.locks, self.scratch))
        yield attempt("disk", self._disk)
        kinds = {stage.work for stage in self.graph.stages.values()}
        speeds = [f"speed of {kind}" for kind in WORK_KINDS if kind in kinds]
        if device.status == "failed":
            names = ("compiler", *SHORT_CHECKS, "two ranks", "vllm", *speeds)
            yield from (Check(name, "skipped", "It needs a usable device.") for name in names)
            return
        tries_ranks = attempt("two ranks", self._can_try_ranks)
        uses_deepspeed = tries_ranks.status == "passed" and hardware.zero_stage(compute) is not None
        yield attempt("compiler", partial(host.compiler, compute, uses_deepspeed))
        asked = workload(self.graph, self.config)
        yield from (short := run_apart(SHORT_CHECKS, workload=asked, folder=self.scratch))
        asked = asked.model_copy(update={"compute": with_passed_gpu_paths(compute, short)})
        apart = partial(run_apart, workload=asked, folder=self.scratch)
        config = hardware.accelerate_config(compute)
        yield from (
            apart(["two ranks"], ranks=(2, config))
            if tries_ranks.status == "passed"
            else [tries_ranks]
        )
        for name, is_possible in (
            ("vllm", self._can_try_vllm),
            *((n, self._can_measure) for n in speeds),
        ):
            found = attempt(name, is_possible)
            yield from apart([name]) if found.status == "passed" else [found]

    def _disk(self) -> Finding:
        has_index = self.is_named and (self.root / "study.json").is_file()
        finished = read_index(self.root).stages if has_index else {}
        pending = [stage for stage in self.graph.stages.values() if not finished.get(stage.name)]
        needs = {k: disk_needs(self.graph, pending, self.estimator, k) for k in ("all", "needed")}
        peaks = {keep: size["peak_bytes"] for keep, size in needs.items() if size}
        return host.disk(self.scratch, peaks, self.graph.recipe.compute.keep_weights)

    def _can_try_ranks(self) -> Finding:
        compute = self.graph.recipe.compute
        is_needed = hardware.all_processes(compute) > 1
        if len(devices.visible_gpus()) == 1:
            raise Skipped("It needs two GPUs, or none.")
        if self.is_named and not is_needed and not self.estimator.on_gpu:
            raise Skipped("The study runs on one process.")
        if hardware.zero_stage(compute) is not None and find_spec("deepspeed") is None:
            if is_needed:
                raise missing_extra("Training on several processes needs DeepSpeed", "deepspeed")
            raise Skipped("DeepSpeed is not installed, and one process does not need it.")
        return ""

    def _can_try_vllm(self) -> Finding:
        if self.graph.engines.writing != "vllm":
            raise Skipped("The engine is transformers.")
        check_engine("vllm", self.graph.recipe.compute)
        return ""

    def _can_measure(self) -> Finding:
        if not self.is_named:
            raise Skipped("Name a recipe to measure its model.")
        if (shape := self.estimator.shape) is None:
            raise Skipped(
                "The model's shape is unknown, so a Qwen2 stood in for it above. `recovery plan` "
                "fetches its config."
            )
        if not devices.on_gpu() and shape.parameters > _MOST_CPU_PARAMETERS:
            raise Skipped(
                f"It needs a GPU: on a CPU, {shape.parameters:,} parameters take too long."
            )
        return ""
