"""The transplants that a study has made or was given, for their warnings and faults."""

from pathlib import Path

from data_gen.base.files import user_path
from recovery.stages.outputs import Outputs
from recovery.study.study import VARIANT_MARK, Study


def transplant_folders(study: Study, outputs: Outputs) -> list[Path]:
    """The given models are among them, since any of those may be a transplant."""
    names = (name for name in study.stages if name.partition(VARIANT_MARK)[0] == "transplant")
    made = (outputs.folder(name) for name in names if outputs.is_finished(name))
    return [*map(user_path, study.recipe.given_models), *(one / "model" for one in made if one)]
