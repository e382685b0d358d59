"""What a study asks of a machine, and the speeds that `doctor` measured for that."""

from pathlib import Path
from typing import Any

from data_gen.base.files import read_json
from data_gen.base.format_version import refuse_newer
from data_gen.base.hashing import hash_value
from recovery.arms.settings import Pretraining
from recovery.cures.sweep import combinations
from recovery.graphs.graph import Graph
from recovery.machine.checks import Workload
from recovery.machine.estimates import Measured
from recovery.recipe.study import StudyRecipe

DOCTOR_FILE = "doctor.json"
_SPEED_KEYS = {
    "precision",
    "micro_batch_tokens",
    "kernels",
    "activation_checkpointing",
    "plain_paths",
    "gpu_paths",
}


def workload(graph: Graph, config: dict[str, Any]) -> Workload:
    """Where settings are swept, the first combination stands for all."""
    recipe = graph.recipe
    pretraining = recipe.pretraining if isinstance(recipe, StudyRecipe) else Pretraining()
    steps = {
        name: step.varied(combinations(step.sweep)[0])
        for name, step in recipe
        if name in ("sft", "grpo") and step
    }
    return Workload(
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


def speed_settings(graph: Graph) -> str:
    """A hash of what the speeds depend on, so that a changed recipe does not inherit them."""
    sizes = {"problems_per_step", "shots", "group_size"}
    keys: dict[str, Any] = dict.fromkeys(("engine", "lora", "sequence_length", "problems"), True)
    keys["pretraining_lora"] = True
    keys |= {"compute": _SPEED_KEYS, "probe": {"shots", "fixed_shots"}, "sft": sizes, "grpo": sizes}
    recipe = graph.recipe
    model = recipe.built_architecture or recipe.shaping_model
    return hash_value([model, workload(graph, {}).model_dump(mode="json", include=keys)])


def read_measured(root: Path, graph: Graph) -> Measured:
    saved = read_json(root / DOCTOR_FILE) if (root / DOCTOR_FILE).is_file() else None
    refuse_newer(saved, root / DOCTOR_FILE)
    found = saved.get("measured") if isinstance(saved, dict) else None
    if not found or found.get("settings") != speed_settings(graph):
        return Measured()
    return Measured(found["device"], found["work"])
