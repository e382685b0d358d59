"""Variants of a study. A stage that is the same in several of them stands once."""

from dataclasses import replace

from data_gen.base.errors import InputError
from data_gen.base.validation import validate
from recovery.recipe import registry
from recovery.recipe.loader import apply_overrides
from recovery.recipe.schema import Recipe, recipe_class
from recovery.stages.stage import Input, Output, Stage
from recovery.study.study import VARIANT_MARK, Study

# Any other key would change the comparator or the questions, by which all variants are measured.
_FREE = (
    *("tokenizer", "extension", "transplant"),
    *("posttraining.budget_tokens", "posttraining.lora", "posttraining.methods"),
)


def variant_recipe(recipe: Recipe, name: str) -> Recipe:
    changes, values = recipe.variants[name], recipe.model_dump(mode="json")
    known = registry.entries().items()
    free = (*_FREE, *(key for key, (one, *_) in known if one.group == registry.METHODS))
    for key in changes:
        if not any(key == one or key.startswith(f"{one}.") for one in free):
            raise InputError(
                f"variants.{name} cannot set {key}. It takes these dotted keys, and those within "
                f"them: {', '.join(free)}."
            )
    values |= {"variants": {}, "rescue": None, "analysis": {}}
    if any(key.startswith(("tokenizer", "extension")) for key in changes):
        values |= {"tokenizer": None} | ({"extension": None} if "tokenizer" in changes else {})
    apply_overrides(values, changes)
    varied = validate(recipe_class(values), values, f"variants.{name}")
    if varied.probe_precision != recipe.probe_precision:
        raise InputError(
            f"variants.{name}: its LoRA would be probed in another precision than the study."
        )
    return varied


def add_variant(study: Study, name: str, variant: Study) -> None:
    """Only what leads to the variant's arms and trained models, and to their probes."""
    variant.models = [one for one in variant.models if one.role in ("before", "after")]
    wanted = {one.probe for one in variant.models}
    for stage in reversed(variant.stages.values()):
        wanted.update(stage.needs if stage.name in wanted else ())
    names: dict[str, str] = {}

    def moved(source: Input) -> Input:
        return replace(source, stage=names[source.stage]) if isinstance(source, Output) else source

    has_new = False
    for stage in (one for one in variant.stages.values() if one.name in wanted):
        own = replace(stage, inputs={key: moved(one) for key, one in stage.inputs.items()})
        known = _same_stage(study, own)
        names[stage.name] = (
            known or study.add(_named(own, f"{stage.name}{VARIANT_MARK}{name}")).name
        )
        has_new = has_new or not known
    if not has_new:
        raise InputError(f"variants.{name} repeats the study or another variant. Remove it.")
    variant.tokenizers = {arm: moved(source) for arm, source in variant.tokenizers.items()}
    variant.models = [
        one.model_copy(
            update={
                "probe": names[one.probe],
                "training": one.training and names[one.training],
                "endpoints": {},
            }
        )
        for one in variant.models
    ]
    study.variants[name] = variant


def _same_stage(study: Study, stage: Stage) -> str | None:
    alike = (n for n in study.stages if n.partition(VARIANT_MARK)[0] == stage.name)
    return next((name for name in alike if study.stages[name] == _named(stage, name)), None)


def _named(stage: Stage, name: str) -> Stage:
    return replace(stage, name=name)
