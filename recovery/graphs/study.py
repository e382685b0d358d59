"""A study's stages: two arms, every cure on both of them for each seed, and all their scores."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from data_gen.corpus.settings import Source
from data_gen.corpus.shards import SUMMARY
from evals.arms import ARMS
from evals.run_folder.schema import VARIANT_MARK, ModelEntry, StudyIndex, VariantEntry
from recovery.cures.cure import Cure
from recovery.cures.stages import NotationProbe
from recovery.cures.step import Step, trials_of
from recovery.graphs.arms import ArmGraph
from recovery.graphs.entries import analysis_record, cure_entries, step_label
from recovery.graphs.graph import Graph, Inputs
from recovery.graphs.step import StepGraph
from recovery.graphs.variants import merge_variant, variant_recipe
from recovery.recipe.study import StudyRecipe
from recovery.scoring.probe import Probe
from recovery.stages.pins import Pins
from recovery.stages.stage import Input, Output


@dataclass
class Study(Graph):
    recipe: StudyRecipe
    # The variants' stages stand among this study's own.
    variants: dict[str, "Study"] = field(default_factory=dict)

    def wire(self) -> None:
        recipe, arms = self.recipe, ArmGraph(self, self.recipe)
        self.prompts("probe")
        arms.add_origins()
        if self.base:
            self._report_on("base", self.base, ModelEntry(role="base", probe=""))
        arms.add_arms()
        for arm in ARMS:
            training = f"pretrain.{arm}" if arms.pretraining_steps else None
            entry = ModelEntry(role="before", probe="", arm=arm, training=training)
            self._report_on(arm, self.arms[arm], entry)
        for name, cure in recipe.all_cures.items():
            self._add_cure(name, cure)
        for mix, sources in recipe.rescue_mixes.items():
            self._add_rescue(arms, mix, sources)
        for name in recipe.variants:
            self._add_variant(name)

    def index(self) -> StudyIndex:
        variants = {
            name: VariantEntry(
                budget_tokens=variant.recipe.posttraining.budget_tokens,
                method_entries=cure_entries(variant.recipe),
                models=variant.models,
            )
            for name, variant in self.variants.items()
        }
        own = {
            "analysis": self.recipe.analysis,
            "methods": self.recipe.judged_cures,
            "method_entries": cure_entries(self.recipe),
            "variants": variants,
        }
        return super().index().model_copy(update=own)

    def analysis_record(self, pins: Pins) -> dict[str, Any]:
        return analysis_record(self, self.recipe, pins)

    def tokenizers_for(self, stage: str) -> Inputs:
        """A variant's stage meets that variant's tokenizers."""
        return self.variants.get(stage.partition(VARIANT_MARK)[2], self).tokenizers

    def _add_cure(self, name: str, cure: Cure) -> None:
        plan = self.recipe.posttraining
        budgets = cure.budgets(plan.budget_tokens)
        graphs: dict[str, StepGraph] = {}
        for seed in range(plan.seeds):
            has_curve = bool(plan.checkpoints) and seed < (plan.checkpoint_seeds or plan.seeds)
            models = dict(self.arms)
            earlier: dict[str, list[str]] = {arm: [] for arm in ARMS}
            for position, (key, step) in enumerate(cure.steps.items()):
                # A later step's sweep and signal check go on from the first seed's models.
                label = step_label(name, key)
                later = list(cure.steps.values())[position + 1 :]
                has_sweep = any(len(trials_of(one)) > 1 for one in (step, *later))
                graph = StepGraph(
                    self, key, label, step, dict(models), budgets[key], has_sweep, position
                )
                # A point of the curve needs all arms of the cure at the same place in it.
                is_on_curve = has_curve and step.arms == cure.arms
                kept = plan.checkpoints if is_on_curve and not later else 0
                runs = graphs.setdefault(key, graph).runs(seed, dict(models), self._validate, kept)
                for arm, stage in runs:
                    models[arm] = Output(stage.name, "model")
                    entry = ModelEntry(
                        role="after",
                        probe="",
                        training=stage.name,
                        earlier=earlier[arm],
                        arm=arm,
                        method=name,
                        seed=seed,
                    )
                    if not any(arm in one.arms for one in later):
                        self._report_on(f"{name}.{arm}.{seed}", models[arm], entry, stage.step)
                    if later and is_on_curve:
                        end = entry.model_copy(update={"role": "checkpoint"})
                        self._report_on(stage.name, models[arm], end, stage.step)
                    self._report_on_checkpoints(entry, stage.checkpoints, stage.step)
                    earlier[arm] = [*earlier[arm], stage.name]

    def _add_rescue(self, arms: ArmGraph, mix: str, sources: dict[str, Source]) -> None:
        """Recovery pretraining goes on from both arms, on text that they have not read."""
        plan, checkpoints = self.recipe.rescue_pretraining, self.recipe.posttraining.checkpoints
        read: Inputs = {"earlier": Output("corpus", SUMMARY)} if arms.pretraining_steps else {}
        corpus = arms.add_corpus(f"corpus.{mix}", sources, plan.steps, read)
        for arm in ARMS:
            name = arms.add_pretraining(
                f"rescue.{mix}.{arm}", arm, corpus.name, plan, checkpoints
            ).name
            entry = ModelEntry(role="after", probe="", training=name, arm=arm, method=mix, seed=0)
            self._report_on(name, Output(name, "model"), entry)
            self._report_on_checkpoints(entry, checkpoints)

    def _add_variant(self, name: str) -> None:
        recipe, engines = variant_recipe(self.recipe, name), self.engines
        if recipe.rounds_merged_adapters:
            # The engine was chosen for the study's own settings, which may have no adapters.
            engines = engines._replace(writing=engines.probe)
        self.variants[name] = Study.of(recipe, engines)
        merge_variant(self, name, self.variants[name])

    def _report_on_checkpoints(self, end: ModelEntry, count: int, step: Step | None = None) -> None:
        assert end.training
        for number in range(1, count + 1):
            model = Output(end.training, f"checkpoints/{number}")
            entry = end.model_copy(update={"role": "checkpoint", "checkpoint": number})
            self._report_on(f"{end.training}.checkpoint{number}", model, entry, step)

    def _report_on(
        self, label: str, model: Input, entry: ModelEntry, step: Step | None = None
    ) -> None:
        """Add the stages that score a model. A checkpoint or a notation gets only the probe."""
        is_checkpoint = entry.role == "checkpoint"
        gets_all = not (is_checkpoint or (step and step.parts.notation))
        inputs = {"model": model, "prompts": self._probe_prompts(is_checkpoint)}
        probe = self._probe(f"probe.{label}", inputs | self.held_out if gets_all else inputs, step)
        endpoints = self.score(label, model) if gets_all else {}
        self.models.append(entry.model_copy(update={"probe": probe, "endpoints": endpoints}))

    def _probe_prompts(self, is_checkpoint: bool) -> Output:
        items = self.recipe.posttraining.checkpoint_items
        if is_checkpoint and items and items < self.recipe.probe.items:
            return self.first_prompts("checkpoints", "probe", items)
        return self.prompts("probe")

    def _validate(self, name: str, model: Input, step: Step) -> str:
        return self._probe(name, {"model": model, "prompts": self.prompts("validation")}, step)

    def _probe(self, name: str, inputs: Inputs, step: Step | None) -> str:
        kind = partial(NotationProbe, step=step) if step and step.parts.notation else Probe
        stage = kind(
            name,
            inputs,
            completion_bytes=self.recipe.probe.completion_bytes,
            sequence_length=self.recipe.pretraining.sequence_length,
            precision=self.recipe.probe_precision,
            engine=self.engines.probe,
        )
        return self.add(stage).name
