"""A repair's stages: measure the damage, train step by step, and measure what was kept."""

from dataclasses import dataclass

from data_gen.corpus.settings import Source
from data_gen.corpus.shards import HELD_OUT
from data_gen.problems import Split
from evals.run_folder.schema import CHOICE, REPAIR, ModelEntry
from recovery.arms.kinship import Kinship
from recovery.cures.chooser import ModelChoice
from recovery.cures.step import Step
from recovery.graphs.graph import Graph
from recovery.graphs.step import StepGraph
from recovery.recipe.repair import RepairRecipe
from recovery.scoring.passages import HeldOutPassages, PassageProbe
from recovery.stages.stage import Given, Input, Output


@dataclass
class Repair(Graph):
    recipe: RepairRecipe

    def wire(self) -> None:
        recipe = self.recipe
        # A step knows the swapped model as the subject, and the original as the comparator.
        names = {"subject": recipe.repair.model, "comparator": recipe.base}
        self.arms = {arm: Given(name, weights=True) for arm, name in names.items()}
        self.tokenizers = {arm: Given(name, weights=False) for arm, name in names.items()}
        self.base, model = self.arms["comparator"], self.arms["subject"]
        self.add(Kinship("kinship", {"model": model, "original": self.base}))
        self._hold_out_text()
        self._report_on("original", self.base, ModelEntry(role="base", probe=""))
        self._report_on("swapped", model, ModelEntry(role="before", probe="", arm="subject"))
        scores = Output(self._measure("validate.swapped", model, "validation"))
        for name, budget in recipe.cure.budgets(recipe.posttraining.budget_tokens).items():
            choice = self._phase(name, budget, model, scores)
            model, scores = Output(choice, "model"), Output(choice, CHOICE)
        repaired = ModelEntry(
            role="after", probe="", arm="subject", method=REPAIR, seed=0, training=choice
        )
        self._report_on("repaired", model, repaired)

    def _hold_out_text(self) -> None:
        given = self.recipe.repair.held_out.items()
        stage = HeldOutPassages(
            "held_out",
            reading=self.recipe.reading(0),
            given={language: Source(path=path, share=1) for language, path in given},
            size_bytes=self.recipe.corpus.held_out_bytes,
        )
        self.held_out = {"held_out": Output(self.add(stage).name, HELD_OUT)}

    def _phase(self, name: str, budget: int, model: Input, scores: Output) -> str:
        """Add the step's trials, and return the stage that keeps the best model."""
        steps = self.recipe.cure.steps
        graph = StepGraph(
            self, name, name, steps[name], {"subject": model}, budget, is_validated=True
        )
        inputs, trials = {"model": model, "scores": scores}, []
        for number, (label, trial, stage) in enumerate(graph.trials()):
            trained = Output(stage.name, "model")
            scored = self._measure(f"validate.{label}", trained, "validation")
            inputs[f"{number}.model"] = trained
            inputs[f"{number}.training"] = Output(stage.name, "training.json")
            inputs[f"{number}.scores"] = Output(scored)
            trials.append(trial)
        later = list(steps.values())[list(steps).index(name) + 1 :]
        by_text = _is_on_text(steps[name]) and any(step.parts.problems for step in later)
        choice = ModelChoice(f"choice.{name}", inputs, trials=trials, by_text_alone=by_text)
        return self.add(choice).name

    def _report_on(self, label: str, model: Input, entry: ModelEntry) -> None:
        entry.probe = self._measure(f"probe.{label}", model, "probe")
        entry.endpoints = self.score(label, model)
        self.models.append(entry)

    def _measure(self, name: str, model: Input, split: Split) -> str:
        text = Output("held_out", f"{split}.json")
        stage = PassageProbe(
            name,
            {"model": model, "prompts": self.prompts(split), "passages": text},
            completion_bytes=self.recipe.probe.completion_bytes,
            sequence_length=self.recipe.posttraining.passage_bytes + 8,
            precision=self.recipe.probe_precision,
            engine=self.engines.probe,
        )
        return self.add(stage).name


def _is_on_text(step: Step) -> bool:
    """A step that only replays some text beside its problems is not one on text."""
    return bool(step.parts.text and step.parts.text.tokens_per_update)
