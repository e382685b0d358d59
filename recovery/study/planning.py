"""What a study would do and cost, and what stands in its way. Nothing is trained or written."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeVar

from data_gen.errors import InputError, Unreachable
from data_gen.files import PathText
from data_gen.items import probe_prompts
from evals.stats.estimates import FEWEST_DIFFERING_ITEMS
from evals.stats.power import assumed_power
from evals.stats.thresholds import FEWEST_SEEDS
from recovery.inference.vllm_server import is_loopback
from recovery.model_folders.contents import check_config
from recovery.model_folders.known_shapes import known_config
from recovery.recipe.loading import Overrides, load_recipe
from recovery.recipe.schema import Recipe
from recovery.study import preparing, running_models
from recovery.study.checks import Checker
from recovery.study.disk import disk_needs
from recovery.study.estimates import Estimator, Shape
from recovery.study.hardware import accelerate_config
from recovery.study.measurements import read_measured, shaping_model
from recovery.study.running import open_study
from recovery.study.stage import Given, Output, Stage

Value = TypeVar("Value")

_SAMPLE = 400
# The test split's size, and a generous length for one worked problem.
_GSM8K_ITEMS, _GSM8K_TOKENS = 1319, 200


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
    study, outputs = open_study(loaded, out)
    planner = _Planner(Checker(study, outputs, downloads_weights=False))
    shape = planner.attempt(planner.shape)
    estimator = Estimator(shape, loaded.compute, read_measured(outputs.root, study))
    stages = [planner.entry(stage, estimator) for stage in study.stages.values()]
    pending = [stage for stage in stages if not stage["finished"]]
    left = [study.stages[stage["name"]] for stage in pending]
    disks = {keep: disk_needs(study, left, estimator, keep) for keep in ("all", "needed")}
    disk = (disks[loaded.compute.keep_weights] or {}).get("peak_bytes", None if left else 0)
    nearest = next(p for p in (outputs.root, *outputs.root.resolve().parents) if p.exists())
    free = shutil.disk_usage(nearest).free
    if disk and disk > free:
        planner.errors.append(
            f"the study needs about {disk / 1e9:,.0f} GB of disk, but {nearest} has "
            f"{free / 1e9:,.0f} GB free. Choose another --out"
            + (
                ", or set compute.keep_weights=needed."
                if loaded.compute.keep_weights == "all"
                else "."
            )
        )
    chances = _power(loaded)
    return {
        "name": loaded.name,
        "precision": loaded.compute.precision,
        "engine": study.engine,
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
        "warnings": _power_warnings(chances) + _server_warnings(loaded, stages, estimator),
        "errors": list(dict.fromkeys(planner.errors)),
        "unchecked": list(dict.fromkeys(planner.unchecked)),
    }


@dataclass
class _Planner:
    checker: Checker
    errors: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    sizes: dict[str, tuple[int | None, int | None]] = field(default_factory=dict)

    def attempt(self, work: Callable[[], Value]) -> Value | None:
        try:
            return work()
        except InputError as error:
            (self.unchecked if isinstance(error, Unreachable) else self.errors).append(str(error))
            return None

    def shape(self) -> Shape:
        from transformers import AutoConfig

        from recovery.arms.miniature_base import base_config

        recipe = self.checker.study.recipe
        if recipe.miniature:
            vocabulary = self.checker.vocabulary(Output("tokenizers", "base"))
            return Shape.of(base_config(recipe.miniature, vocabulary))
        model = Given(shaping_model(recipe), weights=True)
        try:
            folder = self.checker.path(model)
        except InputError:
            # The stage that reads the model reports that.
            if config := known_config(model.name):
                return Shape.of(AutoConfig.for_model(**config))
            raise
        check_config(folder, model.name)
        return Shape.of(AutoConfig.from_pretrained(folder, trust_remote_code=False))

    def entry(self, stage: Stage, estimator: Estimator) -> dict[str, Any]:
        finished = bool(self.attempt(lambda: self.checker.outputs.is_finished(stage.name)))
        for check in () if finished else self.checker.checks(stage):
            self.attempt(check)
        steps, tokens = self.sizes[stage.name] = self._size(stage)
        shows_size = stage.kind != "prepare" or stage.work is preparing.corpus
        return {
            "name": stage.name,
            "finished": finished,
            "steps": steps if shows_size else None,
            "tokens": tokens if shows_size else None,
            "memory_bytes": self.attempt(lambda: estimator.memory_bytes(stage)),
            "disk_bytes": estimator.disk_bytes(stage),
            "seconds": estimator.seconds(stage, tokens),
        }

    def _size(self, stage: Stage) -> tuple[int | None, int | None]:
        """Steps and tokens: the base's in pretraining, and the cap in post-training."""
        settings = stage.settings
        if stage.kind == "miniature":
            return settings["miniature"].steps, settings["miniature"].tokens
        if stage.work is preparing.corpus:
            return settings["steps"], settings["steps"] * settings["step_tokens"]
        if stage.work is preparing.schedule:
            return self.attempt(lambda: self._schedule_steps(stage)), settings["budget_tokens"]
        if "budget_tokens" in settings:
            return None, settings["budget_tokens"]
        if stage.work is running_models.groups:
            return None, self.attempt(lambda: self._group_tokens(stage))
        if stage.work is preparing.prompts:
            return None, self.attempt(lambda: self._prompt_tokens(stage))
        if stage.work is preparing.questions:
            return None, (settings["items"] or _GSM8K_ITEMS) * (
                settings["shots"] + 1
            ) * _GSM8K_TOKENS
        for key in ("corpus", "schedule", "prompts"):
            if isinstance(source := stage.inputs.get(key), Output):
                return self.sizes[source.stage]
        return None, None

    def _schedule_steps(self, stage: Stage) -> int:
        """From a sample of the examples, so it can be a few percent off."""
        dearest = max(cost.tokens for cost in self.checker.costs(stage, _SAMPLE).values())
        step = dearest / _SAMPLE * stage.settings["problems_per_step"]
        return int(stage.settings["budget_tokens"] / step)

    def _group_tokens(self, stage: Stage) -> int:
        count = min(stage.settings["count"], _SAMPLE)
        dearest = max(cost.tokens for cost in self.checker.costs(stage, count).values())
        return round(dearest / count * stage.settings["count"])

    def _prompt_tokens(self, stage: Stage) -> int:
        vocabulary = self.checker.vocabulary(self.checker.study.tokenizers["subject"])
        sample = list(islice(probe_prompts(**stage.settings), _SAMPLE))
        mean = sum(len(vocabulary.encode(prompt.text)) for prompt in sample) / len(sample)
        return round(mean * stage.settings["probe"].items * len({p.format for p in sample}))


def _total(stages: list[dict[str, Any]], key: str) -> Any:
    values = [stage[key] for stage in stages]
    return None if None in values else sum(values)


def _server_warnings(
    recipe: Recipe, stages: list[dict[str, Any]], estimator: Estimator
) -> list[str]:
    remote = [url for url in recipe.compute.vllm_servers if not is_loopback(url)]
    steps = sum(s["steps"] or 0 for s in stages if s["name"].startswith(("grpo.", "sweep.grpo.")))
    if not (remote and steps and estimator.model_bytes):
        return []
    return [
        f"a vLLM server on another machine gets the weights as a file at each of about {steps:,} "
        f"steps, which writes {steps * estimator.model_bytes / 1e12:,.1f} TB to the run folder's "
        "disk. A server on this machine's loopback address gets them through memory."
    ]


def _power(recipe: Recipe) -> dict[str, Any]:
    return assumed_power(
        items=max(recipe.probe.items, FEWEST_DIFFERING_ITEMS),
        formats=1 if recipe.problems.file else len(recipe.problems.formats),
        seeds=recipe.posttraining.seeds,
        methods=len(recipe.methods),
        reference=recipe.analysis.reference,
    )


def _power_warnings(chances: dict[str, Any]) -> list[str]:
    warnings = []
    if chances["assumptions"]["seeds"] < FEWEST_SEEDS:
        warnings.append(
            f"under {FEWEST_SEEDS} seeds, a result is conditional on those runs, and one lucky run "
            "can pass the test however many items there are. Raise posttraining.seeds."
        )
    if chances["power"] >= chances["assumptions"]["target"]:
        return warnings
    return [
        *warnings,
        "underpowered: with a deficit of H51's size, even complete recovery would pass every "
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
