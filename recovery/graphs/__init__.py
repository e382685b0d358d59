"""From a recipe to its stages. A graph only wires them, and neither runs nor checks any."""

from recovery.graphs.graph import Engines, Graph
from recovery.graphs.repair import Repair
from recovery.graphs.study import Study
from recovery.recipe.repair import RepairRecipe
from recovery.recipe.shared import Recipe
from recovery.recipe.study import StudyRecipe


def build_graph(recipe: Recipe, engines: Engines = Engines()) -> Graph:  # noqa: B008
    if isinstance(recipe, RepairRecipe):
        return Repair.of(recipe, engines)
    assert isinstance(recipe, StudyRecipe)
    return Study.of(recipe, engines)
