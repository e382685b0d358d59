"""The transplants that a run has made or was given, for their warnings and faults."""

from pathlib import Path

from data_gen.base.files import user_path
from evals.run_folder.schema import VARIANT_MARK
from recovery.graphs.graph import Graph
from recovery.stages.outputs import Outputs


def transplant_folders(graph: Graph, outputs: Outputs) -> list[Path]:
    """List the finished transplants, and the given models, any of which may be a transplant."""
    names = (name for name in graph.stages if name.partition(VARIANT_MARK)[0] == "transplant")
    made = (outputs.known_folder(name) / "model" for name in names if outputs.is_finished(name))
    return [*map(user_path, graph.recipe.given_models), *made]
