"""What a study writes down of its own design: for the report and the record of the analysis."""

from typing import Any

from data_gen.base.references import Model, found_in
from evals.run_folder.schema import MethodEntry, StepEntry
from recovery.cures.cure import Cure
from recovery.graphs.graph import Graph
from recovery.recipe.study import StudyRecipe
from recovery.stages.pins import Pins
from recovery.stages.stage import Given


def step_label(cure: str, step: str) -> str:
    """Return what stands for a cure's step in the names of stages: `sft`, or `warm.sft`."""
    return step if cure == step else f"{cure}.{step}"


def cure_entries(recipe: StudyRecipe) -> dict[str, MethodEntry]:
    entries = {name: _cure_entry(recipe, name, cure) for name, cure in recipe.all_cures.items()}
    pretraining = MethodEntry(is_plain=True, judged=False, is_pretraining=True)
    return entries | dict.fromkeys(recipe.rescue_mixes, pretraining)


def _cure_entry(recipe: StudyRecipe, name: str, cure: Cure) -> MethodEntry:
    budgets, steps = cure.budgets(recipe.posttraining.budget_tokens), []
    for key, step in cure.steps.items():
        problems = step.parts.problems
        wordings = problems.wordings_beside(recipe.posttraining.wordings) if problems else None
        label = step_label(name, key)
        steps.append(
            StepEntry(
                name=key, label=label, budget_tokens=budgets[key], wordings=wordings, arms=step.arms
            )
        )
    entry = MethodEntry(arms=cure.arms, is_plain=cure.is_plain, judged=recipe.can_judge(name))
    own = {"steps": steps} if name in recipe.cures else {"wordings": steps[0].wordings}
    return entry.model_copy(update=own)


def analysis_record(graph: Graph, recipe: StudyRecipe, pins: Pins) -> dict[str, Any]:
    """Return every setting that bears on the verdict, with contents in the place of paths."""
    trained = {name for cure in recipe.all_cures.values() for name in cure.steps}
    sections = {
        name: section
        for name, section in recipe.step_sections.items()
        if trained & recipe.steps_in(name).keys()
    }
    keys = ("analysis", "problems", "probe", "posttraining", "seed")
    settings = {key: getattr(recipe, key) for key in keys} | sections
    if recipe.rescue:
        settings["rescue"] = recipe.rescue
    if recipe.cures:
        # The record compares mappings without their order, which matters in a chain.
        settings["cures"] = {name: list(one.items()) for name, one in recipe.cures.items()}
    if recipe.variants:
        settings["variants"] = list(recipe.variants)
    named = found_in(sections, Model)
    settings["teachers"] = [
        pins.content(source) if isinstance(source, Given) else str(name)
        for name, source in zip(named, graph.models_named_in(named).values(), strict=True)
    ]
    return pins.describe(settings | _making_of_arms(graph, recipe, pins))


def _making_of_arms(graph: Graph, recipe: StudyRecipe, pins: Pins) -> dict[str, Any]:
    stages, is_pretrained = graph.stages, "pretrain.subject" in graph.stages
    return {
        "miniature": recipe.miniature,
        "transplant": recipe.transplant.choices if "transplant" in stages else None,
        "pretraining": recipe.pretraining if is_pretrained else None,
        "corpus": stages["corpus"].settings if is_pretrained else None,
        "compute": {"precision": recipe.compute.precision},
        "models": {
            f"{name}.{key}": pins.content(source)
            for name in ("transplant", "probe.subject", "probe.comparator")
            if name in stages
            for key, source in stages[name].inputs.items()
            if isinstance(source, Given)
        },
    }
