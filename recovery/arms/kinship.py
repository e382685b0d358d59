"""Making sure that a swapped model was made from the model that is given as its original."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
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
    """It writes nothing."""

    def checks(self, context: Context) -> Iterator[Check]:
        yield partial(self._check, context)

    def run(self, job: Job) -> None:
        pass

    def _check(self, context: Context) -> None:
        given = [one for one in self.inputs.values() if isinstance(one, Given)]
        model, original = map(context.path, given)
        is_swapped = [(one / files.TRANSPLANT).is_file() for one in (model, original)]
        if is_swapped == [False, True]:
            raise InputError(
                f"{given[1].name} is a transplant, and {given[0].name} is none. Give the swapped "
                "model first, and its source as the original."
            )
        # A plan downloads no weights.
        has_weights = all(any(one.glob("*.safetensors")) for one in (model, original))
        if has_weights and (fault := _difference(model, original)):
            raise InputError(
                f"{given[1].name} is not the source of {given[0].name}: {fault}. {_REMEDY}"
            )


def _difference(model: Path, original: Path) -> str | None:
    own, theirs = map(_body, (model, original))
    if not own or own != theirs:
        return "their layers have other shapes"
    names = sorted(own)[:: max(1, len(own) // _TENSORS_COMPARED)]
    cosines = []
    for name in names:
        a, b = (_some_rows(folder, name) for folder in (model, original))
        cosines.append(
            1.0
            if np.array_equal(a, b)
            else a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-30)
        )
    if (cosine := float(np.median(cosines))) < _LEAST_COSINE:
        return f"the weights of their layers are unrelated (a cosine of {cosine:.2f})"
    return None


def _body(folder: Path) -> dict[str, tuple[int, ...]]:
    """The layers' matrices, by a name that does not depend on how the model was saved."""
    skeleton, shapes = (
        Skeleton(files.read_config(folder / files.CONFIG)),
        files.tensor_shapes(folder),
    )
    tables = skeleton.stored_tables(shapes)
    return {
        _bare(name): shape
        for name, shape in shapes.items()
        if len(shape) == 2 and name not in tables and _bare(name)
    }


def _bare(name: str) -> str:
    """From the layer's number on. A tensor outside the layers gets nothing."""
    parts = name.split(".")
    return ".".join(parts[next((n for n, one in enumerate(parts) if one.isdigit()), len(parts)) :])


def _some_rows(folder: Path, bare: str) -> np.ndarray:
    name, shard = next(one for one in files.tensor_shards(folder).items() if _bare(one[0]) == bare)
    with safe_open(shard, framework="pt") as tensors:
        return tensors.get_slice(name)[:_ROWS_COMPARED].float().flatten().numpy()
