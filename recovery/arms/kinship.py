"""Making sure that a swapped model was made from the model that is given as its original."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile
from pathlib import Path

import numpy as np
from safetensors import safe_open

from data_gen.base.errors import InputError
from recovery.models import files
from recovery.models.skeleton import Skeleton
from recovery.stages.stage import Check, Context, Given, Job, Stage

_TENSORS_COMPARED, _ROWS_COMPARED = 8, 64
# Unrelated weights give about 0, and further training leaves well over this.
_LEAST_COSINE = 0.5
_REMEDY = "Give the model that it was transplanted from as the original."


@dataclass(frozen=True, kw_only=True)
class Kinship(Stage):
    """It only checks its two inputs, the swapped model and the original, and writes nothing."""

    def checks(self, context: Context) -> Iterator[Check]:
        yield partial(self._check, context)

    def run(self, job: Job) -> None:
        pass

    def _check(self, context: Context) -> None:
        swapped, original = (one for one in self.inputs.values() if isinstance(one, Given))
        folders = context.path(swapped), context.path(original)
        if _is_transplant(folders[1]) and not _is_transplant(folders[0]):
            raise InputError(
                f"{original.name} is a transplant, and {swapped.name} is none. Give the swapped "
                "model first, and its source as the original."
            )
        # A plan downloads no weights.
        has_weights = all(any(folder.glob("*.safetensors")) for folder in folders)
        if has_weights and (fault := _difference(*folders)):
            raise InputError(
                f"{original.name} is not the source of {swapped.name}: {fault}. {_REMEDY}"
            )


def _is_transplant(folder: Path) -> bool:
    return (folder / files.TRANSPLANT).is_file()


def _difference(swapped: Path, original: Path) -> str | None:
    """Say why the two models cannot be related, or return None if they can."""
    shapes = _layer_shapes(swapped)
    if not shapes or shapes != _layer_shapes(original):
        return "their layers have other shapes"
    names = sorted(shapes)[:: max(1, len(shapes) // _TENSORS_COMPARED)]
    cosines = [_cosine(_first_rows(swapped, name), _first_rows(original, name)) for name in names]
    if (cosine := float(np.median(cosines))) < _LEAST_COSINE:
        return f"the weights of their layers are unrelated (a cosine of {cosine:.2f})"
    return None


def _cosine(a: np.ndarray, b: np.ndarray) -> float:
    """Two tensors of zeros count as alike."""
    if np.array_equal(a, b):
        return 1.0
    return float(a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-30))


def _layer_shapes(folder: Path) -> dict[str, tuple[int, ...]]:
    """Return the shape of each matrix in the layers, by its name from the layer's number on."""
    shapes = files.tensor_shapes(folder)
    tables = Skeleton(files.read_config(folder / files.CONFIG)).stored_tables(shapes)
    return {
        bare: shape
        for name, shape in shapes.items()
        if len(shape) == 2 and name not in tables and (bare := _from_layer_number(name))
    }


def _from_layer_number(name: str) -> str:
    """Drop the prefix, which depends on how a model was saved. Outside the layers, none is left."""
    return ".".join(dropwhile(lambda part: not part.isdigit(), name.split(".")))


def _first_rows(folder: Path, bare: str) -> np.ndarray:
    shards = files.tensor_shards(folder)
    name = next(name for name in shards if _from_layer_number(name) == bare)
    with safe_open(shards[name], framework="pt") as tensors:
        return tensors.get_slice(name)[:_ROWS_COMPARED].float().flatten().numpy()  # [rows * width]
