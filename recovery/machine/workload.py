"""The part of a recipe that the checks with a model need. It is handed to their process as JSON."""

from typing import Any, Self

from data_gen.base.settings import Settings
from data_gen.items import ProbeSettings
from data_gen.problems import ProblemSettings
from recovery.arms.settings import Pretraining
from recovery.cures.sweep import combinations
from recovery.graphs.graph import Graph
from recovery.recipe.study import StudyRecipe
from recovery.steps.grpo import Grpo
from recovery.steps.sft import Sft
from recovery.training.settings import Compute, Engine, Lora


class Workload(Settings):
    """What a study or a repair would ask of the machine."""

    # This is the model's config.json.
    config: dict[str, Any]
    compute: Compute
    engine: Engine = "transformers"
    lora: Lora | None = None
    pretraining_lora: Lora | None = None
    sequence_length: int = 2048
    problems: ProblemSettings = ProblemSettings()
    probe: ProbeSettings = ProbeSettings()
    sft: Sft = Sft()
    grpo: Grpo = Grpo()

    @classmethod
    def of(cls, graph: Graph, config: dict[str, Any]) -> Self:
        """Take it from the graph's recipe. The first combination of a sweep stands for all."""
        recipe = graph.recipe
        pretraining = recipe.pretraining if isinstance(recipe, StudyRecipe) else Pretraining()
        steps = {
            name: step.varied(combinations(step.sweep)[0])
            for name, step in recipe
            if name in ("sft", "grpo") and step
        }
        return cls(
            config=config,
            compute=recipe.compute,
            engine=graph.engines.writing,
            lora=recipe.posttraining.lora,
            pretraining_lora=pretraining.lora,
            sequence_length=pretraining.sequence_length,
            problems=recipe.problems,
            probe=recipe.probe,
            **steps,
        )
