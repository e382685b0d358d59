"""A study: its stages, and what each of its models is."""

from dataclasses import dataclass, field
from typing import TypeVar

from data_gen.base.errors import InputError
from data_gen.base.references import Model, found_in
from data_gen.problems import Split
from evals.run_folder.schema import ModelEntry
from recovery.recipe.schema import Recipe
from recovery.scoring.endpoint import Questions, Scores
from recovery.scoring.probe import Prompts
from recovery.scoring.screened import OWN_PROBLEMS, SCREENED, TEXTS, EndpointTexts, ProblemTexts
from recovery.stages.stage import Given, Input, Output, Stage
from recovery.training.settings import Engine

# A stage that only a variant has is named STAGE@VARIANT.
VARIANT_MARK = "@"
AnyStage = TypeVar("AnyStage", bound=Stage)


@dataclass
class Study:
    recipe: Recipe
    # For rollouts and long completions.
    engine: Engine
    probe_engine: Engine = "transformers"
    stages: dict[str, Stage] = field(default_factory=dict)
    models: list[ModelEntry] = field(default_factory=list)
    base: Input | None = None
    arms: dict[str, Input] = field(default_factory=dict)
    # Each arm's tokenizer, which is known before the arm is trained.
    tokenizers: dict[str, Input] = field(default_factory=dict)
    # As an input, the text that is kept for bits per byte, if there is any.
    held_out: dict[str, Input] = field(default_factory=dict)
    # Their stages stand among this study's.
    variants: dict[str, "Study"] = field(default_factory=dict)

    def variant_of(self, stage: str) -> "Study":
        return self.variants.get(stage.partition(VARIANT_MARK)[2], self)

    def add(self, stage: AnyStage) -> AnyStage:
        self.stages[stage.name] = stage
        return stage

    def prompts(self, split: Split) -> Output:
        is_probe, plan = split != "validation", self.recipe.posttraining
        return self._prompts(split, split, None if is_probe else plan.validation_items)

    def checkpoint_prompts(self) -> Output:
        """The probe's first items."""
        items = self.recipe.posttraining.checkpoint_items
        if items is None or items >= self.recipe.probe.items:
            return self.prompts("probe")
        return self._prompts("checkpoints", "probe", items)

    def _prompts(self, name: str, split: Split, items: int | None) -> Output:
        probe = self.recipe.probe.model_copy(update={"items": items} if items else {})
        stage = Prompts(f"prompts.{name}", problems=self.recipe.problems, probe=probe, split=split)
        return Output(self.add(stage).name, "prompts.jsonl")

    def _questions(self, endpoint: str) -> Output:
        stage = Questions(f"prompts.{endpoint}", endpoint=self.recipe.endpoints[endpoint])
        return Output(self.add(stage).name, "questions.json")

    def screened(self, *, own_problems: bool = True) -> dict[str, Input]:
        """As a stage's inputs, the test questions that it must not train on."""
        stages: list[Stage] = [
            EndpointTexts(SCREENED + name, {"prompts": self._questions(name)}, endpoint=endpoint)
            for name, endpoint in self.recipe.endpoints.items()
            if not endpoint.screen
        ]
        if own_problems and self.recipe.problems.file:
            stages.append(ProblemTexts(OWN_PROBLEMS, problems=self.recipe.problems))
        return {stage.name: Output(self.add(stage).name, TEXTS) for stage in stages}

    def score(self, label: str, model: Input) -> dict[str, str]:
        """Each endpoint's stage for the model."""
        scored = {}
        for name, endpoint in self.recipe.endpoints.items():
            if self.models_named_in(endpoint):
                raise InputError(f"{name}: an endpoint cannot have a setting that names a model")
            stage = Scores(
                f"{name}.{label}",
                {"model": model, "prompts": self._questions(name)},
                endpoint=endpoint,
                precision=self.recipe.probe_precision,
                engine=self.engine,
            )
            scored[name] = self.add(stage).name
        return scored

    def models_named_in(self, settings: object) -> dict[str, Input]:
        """As a stage's inputs, in the order in which the executor puts their folders back."""
        names = found_in(settings, Model)
        if "base" in names and self.base is None:
            raise InputError("a setting names the model `base`, but this study has none. Set base.")
        own = self.arms | ({"base": self.base} if self.base else {})
        return {f"named.{n}": own.get(name, Given(str(name), True)) for n, name in enumerate(names)}
