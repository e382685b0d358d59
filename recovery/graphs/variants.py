"""A variant is the study with some keys changed. A stage that several of them share stands once."""

from dataclasses import replace

from data_gen.base.errors import InputError
from evals.run_folder.schema import VARIANT_MARK, ModelEntry
from recovery.graphs.graph import Graph
from recovery.recipe import registry
from recovery.recipe.loader import apply_overrides
from recovery.recipe.sections import checked_recipe
from recovery.recipe.study import StudyRecipe
from recovery.stages.stage import Input, Output, Stage

# Any other key would change the comparator or the questions, by which all variants are measured.
_FREE_KEYS = (
    *("tokenizer", "extension", "transplant", "cures"),
    *("posttraining.budget_tokens", "posttraining.lora", "posttraining.methods"),
    "posttraining.wordings",
)


def variant_recipe(recipe: StudyRecipe, name: str) -> StudyRecipe:
    changes, free = recipe.variants[name], (*_FREE_KEYS, *registry.step_names())
    for key in changes:
        if not any(key == one or key.startswith(f"{one}.") for one in free):
            raise InputError(
                f"variants.{name} cannot set {key}. It takes these dotted keys, and those within "
                f"them: {', '.join(free)}."
            )
    values = recipe.model_dump(mode="json")
    values |= {"variants": {}, "rescue": None, "analysis": {}}
    # A new tokenizer takes the place of an extension, and an extension that of a new tokenizer.
    if "tokenizer" in changes:
        values["extension"] = None
    if any(key.startswith("extension") for key in changes):
        values["tokenizer"] = None
    apply_overrides(values, changes)
    varied = checked_recipe(StudyRecipe, values, f"variants.{name}")
    # A step that the variant takes out of a chain must not run alone for still having its section.
    chained = {step for shares in recipe.cures.values() for step in shares}
    freed = (chained & varied.all_cures.keys()) - {*recipe.all_cures, *varied.posttraining.methods}
    if freed & values.keys():
        values |= dict.fromkeys(freed & values.keys())
        varied = checked_recipe(StudyRecipe, values, f"variants.{name}")
    if varied.probe_precision != recipe.probe_precision:
        raise InputError(
            f"variants.{name}: its LoRA would be probed in another precision than the study."
        )
    return varied


def merge_variant(study: Graph, name: str, variant: Graph) -> None:
    """Add to the study what leads to the variant's arms, its trained models and their probes."""
    models = [model for model in variant.models if model.role in ("before", "after")]
    wanted = {model.probe for model in models}
    for stage in reversed(variant.stages.values()):
        if stage.name in wanted:
            wanted.update(stage.needs)
    # This maps a stage's name in the variant to its name in the study.
    names: dict[str, str] = {}
    known = len(study.stages)

    def moved(source: Input) -> Input:
        return replace(source, stage=names[source.stage]) if isinstance(source, Output) else source

    for stage in variant.stages.values():
        if stage.name in wanted:
            own = replace(stage, inputs={key: moved(one) for key, one in stage.inputs.items()})
            marked = replace(own, name=f"{stage.name}{VARIANT_MARK}{name}")
            names[stage.name] = _same_stage(study, own) or study.add(marked).name
    if len(study.stages) == known:
        raise InputError(f"variants.{name} repeats the study or another variant. Remove it.")
    variant.tokenizers = {arm: moved(source) for arm, source in variant.tokenizers.items()}
    variant.models = [_renamed(model, names) for model in models]


def _same_stage(study: Graph, stage: Stage) -> str | None:
    for name, other in study.stages.items():
        if name.partition(VARIANT_MARK)[0] == stage.name and other == replace(stage, name=name):
            return name
    return None


def _renamed(model: ModelEntry, names: dict[str, str]) -> ModelEntry:
    stages: dict[str, object] = {
        "probe": names[model.probe],
        "training": model.training and names[model.training],
        "earlier": [names[stage] for stage in model.earlier],
        "endpoints": {},
    }
    return model.model_copy(update=stages)
