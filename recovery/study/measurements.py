"""What a study asks of a machine, and the speeds that `doctor` measured for that."""

from pathlib import Path
from typing import Any

from data_gen.base.files import read_json
from data_gen.base.format_version import refuse_newer
from data_gen.base.hashing import hash_value
from recovery.recipe.schema import Recipe
from recovery.selftest.checks import Workload
from recovery.study.estimates import Measured
from recovery.study.study import Study

DOCTOR_FILE = "doctor.json"
_SPEED_KEYS = {
    "precision",
    "micro_batch_tokens",
    "kernels",
    "activation_checkpointing",
    "plain_paths",
    "gpu_paths",
}


def shaping_model(recipe: Recipe) -> str:
    """The model whose shape stands for both arms'. A miniature has none."""
    return recipe.given_arms.get("comparator") or recipe.base or ""


def workload(study: Study, config: dict[str, Any]) -> Workload:
    """Where settings are swept, the first trial's stand for all."""
    recipe = study.recipe
    return Workload(
        config=config,
        compute=recipe.compute,
        engine=study.engine,
        lora=recipe.posttraining.lora,
        pretraining_lora=recipe.pretraining.lora,
        sequence_length=recipe.pretraining.sequence_length,
        problems=recipe.problems,
        probe=recipe.probe,
        **{name: one.varied(one.variants[0]) for name, one in recipe if name in ("sft", "grpo")},
    )


def speed_settings(study: Study) -> str:
    """A hash of what the speeds depend on, so that a changed recipe does not inherit them."""
    sizes = {"problems_per_step", "shots", "group_size"}
    keys: dict[str, Any] = dict.fromkeys(("engine", "lora", "sequence_length", "problems"), True)
    keys["pretraining_lora"] = True
    keys |= {"compute": _SPEED_KEYS, "probe": {"shots", "fixed_shots"}, "sft": sizes, "grpo": sizes}
    recipe = study.recipe
    model = recipe.miniature.model_dump(mode="json") if recipe.miniature else shaping_model(recipe)
    return hash_value([model, workload(study, {}).model_dump(mode="json", include=keys)])


def read_measured(root: Path, study: Study) -> Measured:
    saved = read_json(root / DOCTOR_FILE) if (root / DOCTOR_FILE).is_file() else None
    refuse_newer(saved, root / DOCTOR_FILE)
    found = saved.get("measured") if isinstance(saved, dict) else None
    if not found or found.get("settings") != speed_settings(study):
        return Measured()
    return Measured(found["device"], found["work"])
