"""What a study would do and cost, and what stands in its way. Nothing is trained or written."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from data_gen.base.destinations import nearest_existing
from data_gen.base.errors import InputError, Unreachable
from data_gen.base.files import PathText
from evals.stats.estimates import FEWEST_DIFFERING_ITEMS
from evals.stats.power import assumed_power
from evals.stats.thresholds import FEWEST_SEEDS, FEWEST_TESTED_SEEDS
from recovery.graphs.graph import Graph
from recovery.inference.vllm_server import is_loopback
from recovery.machine.estimates import Estimator, Shape
from recovery.machine.hardware import accelerate_config
from recovery.machine.measurements import read_measured
from recovery.models.contents import check_config
from recovery.models.known_shapes import known_config
from recovery.recipe.loader import Overrides, load_recipe
from recovery.recipe.study import StudyRecipe
from recovery.running.checks import Checker
from recovery.running.disk import disk_needs
from recovery.running.reruns import Reruns, find_reruns
from recovery.running.runner import open_run
from recovery.stages.stage import Given, Output, Size, Stage

Value = TypeVar("Value")


def plan(
    recipe: PathText,
    *,
    out: PathText | None = None,
    overrides: Overrides = (),
    subject: PathText | None = None,
    comparator: PathText | None = None,
) -> dict[str, Any]:
    """Stages, steps, tokens, memory, disk, time and power; null where they cannot be known.

    `errors` lists what would stop the run, and `unchecked` what the hub could not be asked.
    """
    loaded = load_recipe(recipe, overrides, {"subject": subject, "comparator": comparator})
    graph, outputs = open_run(loaded, out)
    planner = _Planner(Checker(graph, outputs, downloads_weights=False))
    shape = planner.attempt(planner.shape)
    estimator = Estimator(shape, loaded.compute, read_measured(outputs.root, graph))
    stages = [planner.entry(stage, estimator) for stage in graph.stages.values()]
    pending = [stage for stage in stages if not stage["finished"]]
    left = [graph.stages[stage["name"]] for stage in pending]
    disks = {keep: disk_needs(graph, left, estimator, keep) for keep in ("all", "needed")}
    disk = (disks[loaded.compute.keep_weights] or {}).get("peak_bytes", None if left else 0)
    nearest = nearest_existing(outputs.root)
    free = shutil.disk_usage(nearest).free
    warnings: list[str] = []
    if disk and disk > free:
        # Without the hub, the size rests on a shape that could not be confirmed.
        (warnings if planner.unchecked else planner.errors).append(
            f"the run needs about {disk / 1e9:,.0f} GB of disk, but {nearest} has "
            f"{free / 1e9:,.0f} GB free. Choose another --out"
            + (
                ", or set compute.keep_weights=needed."
                if loaded.compute.keep_weights == "all"
                else "."
            )
        )
    chances = _power(loaded) if isinstance(loaded, StudyRecipe) else None
    reruns = planner.attempt(lambda: find_reruns(outputs)) or Reruns([], [])
    return {
        "name": loaded.name,
        "kind": "study" if isinstance(loaded, StudyRecipe) else "repair",
        "precision": loaded.compute.precision,
        "engine": graph.engines.writing,
        "accelerate_config": planner.attempt(lambda: str(accelerate_config(loaded.compute))),
        "parameters": estimator.shape and estimator.shape.parameters,
        "stages": stages,
        "memory_bytes": max(filter(None, (s["memory_bytes"] for s in pending)), default=None),
        "disk_bytes": disk,
        "disk_by_kept_weights": disks,
        "free_disk_bytes": free,
        "seconds": _total(pending, "seconds"),
        "time_assumption": estimator.assumption,
        "power": chances,
        "reruns": reruns.certain,
        "possible_reruns": reruns.possible,
        "warnings": [
            *reruns.warnings(),
            *warnings,
            *(_power_warnings(chances) if chances else ()),
            *_server_warnings(graph, stages, estimator),
        ],
        "errors": list(dict.fromkeys(planner.errors)),
        "unchecked": list(dict.fromkeys(planner.unchecked)),
    }


@dataclass
class _Planner:
    checker: Checker
    errors: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)

    def attempt(self, work: Callable[[], Value]) -> Value | None:
        try:
            return work()
        except InputError as error:
            (self.unchecked if isinstance(error, Unreachable) else self.errors).append(str(error))
            return None

    def shape(self) -> Shape:
        recipe = self.checker.graph.recipe
        if architecture := recipe.built_architecture:
            size = self.checker.arm_vocabularies()["comparator"].size
            return Shape.of(architecture | {"vocab_size": size})
        name = recipe.shaping_model
        try:
            return Shape.of(check_config(self.checker.path(Given(name, weights=True)), name))
        except InputError:
            # The stage that reads the model reports that.
            if config := known_config(name):
                return Shape.of(config)
            raise

    def entry(self, stage: Stage, estimator: Estimator) -> dict[str, Any]:
        finished = bool(self.attempt(lambda: self.checker.outputs.is_finished(stage.name)))
        for check in () if finished else self.checker.checks(stage):
            self.attempt(check)
        # Steps and tokens are the base's in pretraining, and the cap in post-training.
        steps, tokens = self.attempt(lambda: self.checker.size(Output(stage.name))) or Size()
        shows_size = stage.work != "prepare" or stage.text_tokens
        return {
            "name": stage.name,
            "finished": finished,
            "steps": steps if shows_size else None,
            "tokens": tokens if shows_size else None,
            "memory_bytes": self.attempt(lambda: estimator.memory_bytes(stage)),
            "disk_bytes": estimator.disk_bytes(stage),
            "seconds": estimator.seconds(stage, tokens),
        }


def _total(stages: list[dict[str, Any]], key: str) -> Any:
    values = [stage[key] for stage in stages]
    return None if None in values else sum(values)


def _server_warnings(graph: Graph, stages: list[dict[str, Any]], estimator: Estimator) -> list[str]:
    remote = [url for url in graph.recipe.compute.vllm_servers if not is_loopback(url)]
    steps = sum(s["steps"] or 0 for s in stages if graph.stages[s["name"]].work == "grpo")
    if not (remote and steps and estimator.model_bytes):
        return []
    return [
        f"a vLLM server on another machine gets the weights as a file at each of about {steps:,} "
        f"steps, which writes {steps * estimator.model_bytes / 1e12:,.1f} TB to the run folder's "
        "disk. A server on this machine's loopback address gets them through memory."
    ]


def _power(recipe: StudyRecipe) -> dict[str, Any]:
    return assumed_power(
        items=max(recipe.probe.items, FEWEST_DIFFERING_ITEMS),
        formats=1 if recipe.problems.file else len(recipe.problems.formats),
        seeds=recipe.posttraining.seeds,
        methods=len(recipe.judged_cures) or 1,
        reference=recipe.analysis.planning_reference,
    )


def _power_warnings(chances: dict[str, Any]) -> list[str]:
    seeds, warnings = chances["assumptions"]["seeds"], []
    if seeds < FEWEST_TESTED_SEEDS:
        return ["with one seed, the study is never supported or refuted. Raise posttraining.seeds."]
    if seeds < FEWEST_SEEDS:
        warnings.append(
            f"under {FEWEST_SEEDS} seeds, a result is conditional on those runs, and a false "
            "verdict is about twice as likely as it should be. Raise posttraining.seeds."
        )
    if chances["power"] >= chances["assumptions"]["target"]:
        return warnings
    return [
        *warnings,
        "underpowered: with a deficit of 4.1 points, even complete recovery would pass every "
        f"method's test only {chances['power']:.0%} of the time. {_sizes_needed(chances)} "
        "`recovery power` takes other assumptions, or a pilot.",
    ]


def _sizes_needed(chances: dict[str, Any]) -> str:
    given = chances["assumptions"]
    sizes = {row["seeds"]: row["items_needed"] for row in chances["by_seeds"]}
    if given["seeds"] >= FEWEST_SEEDS:
        sizes[given["seeds"]] = chances["items_needed"]
    if chances["seeds_needed"]:
        sizes[chances["seeds_needed"]] = given["items"]
    enough = [
        f"{items:,} items with {seeds} seeds"
        for seeds, items in sorted(sizes.items())
        if items and seeds >= given["seeds"]
    ]
    if not enough:
        return f"No size reaches {given['target']:.0%}."
    return f"{given['target']:.0%} takes {', or '.join(enough[:3])}."
