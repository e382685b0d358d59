"""The run folder's index: which study it holds now, and which stage folders belong to that."""

import itertools
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

from data_gen.errors import InputError
from data_gen.files import read_json, write_atomically, write_json
from data_gen.format_version import FORMAT_VERSION, refuse_newer
from evals.record import record_analysis
from recovery.recipe.loading import dump_recipe
from recovery.study.graph import Probed, Study
from recovery.study.outputs import Outputs
from recovery.study.stage import Stage

INDEX = "study.json"
PINS = "pins.json"
_RECIPE = "recipe.yaml"
_REPORTS = ("report.json", "report.md", "report.html")


def read_index(root: Path) -> dict[str, Any]:
    if not (root / INDEX).is_file():
        raise InputError(f"{root} is not a run folder: it has no {INDEX}")
    index = read_json(root / INDEX)
    refuse_newer(index, root / INDEX)
    if not isinstance(index, dict) or not {"format_version", "stages"} <= index.keys():
        raise InputError(f"{root} is not a run folder: its {INDEX} was written by something else")
    return index


def check_usable(root: Path) -> None:
    """A run never overwrites a file that it did not write."""
    if (root / INDEX).is_file():
        read_index(root)
        return
    nearest = next(path for path in (root, *root.resolve().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"--out {root}: {nearest} is a file, not a folder")
    for name in (_RECIPE, *_REPORTS):
        if (root / name).exists():
            raise InputError(f"--out {root} is no run folder, yet holds {name}. Choose another.")


class Index:
    def __init__(self, study: Study, outputs: Outputs) -> None:
        self.study, self.outputs, self.root = study, outputs, outputs.root
        self._started: set[str] = set()

    def note_start(self, stage: Stage) -> None:
        # An earlier study keeps its place until preparation has proved all input good.
        if stage.kind == "prepare" or stage.name in self._started:
            return
        if self.outputs.is_finished(stage.name):
            return  # Only its weights are made again.
        self._started.add(stage.name)
        self.publish()
        if any(m.method and stage.name in (m.training, m.probe) for m in self.study.models):
            self.record_analysis()

    def publish(self) -> None:
        """Make this the folder's study. Another's index and report move to earlier/."""
        if self._holds_another():
            self._archive()
        self.refresh()

    def refresh(self) -> None:
        """Note the stages that are finished by now, unless the folder holds another study."""
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            self.outputs.pins.save()
        except PermissionError:
            raise InputError(f"--out {self.root}: no permission to write there") from None
        if not self._holds_another():
            write_json(self.root / INDEX, self._with_known(self._contents()))
            write_atomically(self.root / _RECIPE, dump_recipe(self.study.recipe))

    def record_analysis(self) -> None:
        recipe = self.study.recipe
        settings = {
            "analysis": recipe.analysis,
            "problems": recipe.problems,
            "probe": recipe.probe,
            "posttraining": recipe.posttraining,
            "seed": recipe.seed,
            **recipe.methods,
            **({"exploratory": recipe.exploratory} if recipe.exploratory else {}),
        }
        record_analysis(self.root, self.outputs.pins.describe(settings))

    def _contents(self) -> dict[str, Any]:
        recipe = self.study.recipe
        folders = {name: self.outputs.folder(name) for name in self.study.stages}
        places = {n: f.relative_to(self.root).as_posix() for n, f in folders.items() if f}
        finished = set(filter(self.outputs.is_finished, folders))
        return {
            "format_version": FORMAT_VERSION,
            "name": recipe.name,
            "note": recipe.note,
            "recipe": recipe.model_dump(mode="json"),
            "analysis": recipe.analysis.model_dump(mode="json"),
            "methods": list(recipe.methods),
            "budget_tokens": recipe.posttraining.budget_tokens,
            "training_wordings": "file" if recipe.problems.file else recipe.posttraining.wordings,
            "stages": {name: places[name] if name in finished else None for name in folders},
            "ready": {name: place for name, place in places.items() if name not in finished},
            "output_hashes": {
                name: manifest["output_hash"]
                for name in folders
                if (manifest := self.outputs.manifest(name))
            },
            "models": [self._entry(model) for model in self.study.models],
        }

    def _with_known(self, contents: dict[str, Any]) -> dict[str, Any]:
        """On a shared file system, another node's manifest can show later than its index does."""
        old = read_index(self.root) if (self.root / INDEX).is_file() else {"stages": {}}
        unseen = {
            n: place
            for n, place in old["stages"].items()
            if place and contents["stages"].get(n, place) is None
        }
        steps = {model["probe"]: model["step"] for model in old.get("models", ())}
        hashes = {n: value for n, value in old.get("output_hashes", {}).items() if n in unseen}
        return contents | {
            "stages": contents["stages"] | unseen,
            "ready": {n: place for n, place in contents["ready"].items() if n not in unseen},
            "output_hashes": contents["output_hashes"] | hashes,
            "models": [
                m | {"step": m["step"] or steps.get(m["probe"])} for m in contents["models"]
            ],
        }

    def _entry(self, model: Probed) -> dict[str, Any]:
        entry = asdict(model)
        number, step = entry.pop("checkpoint"), None
        if number and model.training and self.outputs.is_finished(model.training):
            folder = self.outputs.folder(model.training)
            assert folder is not None
            step = read_json(folder / "training.json")["checkpoint_steps"][number - 1]
        return entry | {"step": step}

    def _holds_another(self) -> bool:
        if not (self.root / INDEX).is_file():
            return False
        old, new = read_index(self.root), self._contents()
        # A stage that is not seen to be finished proves nothing: another node may be ahead.
        places = new["ready"] | {name: place for name, place in new["stages"].items() if place}
        moved = any(place and places.get(n, place) != place for n, place in old["stages"].items())
        hashes = old.get("output_hashes", {}).items()
        moved |= any(new["output_hashes"].get(name, value) != value for name, value in hashes)
        # These make no other study. Precision and engine, which do, show in the stages.
        labels = dict.fromkeys(("name", "note", "compute"))
        return moved or old["recipe"] | labels != new["recipe"] | labels

    def _archive(self) -> None:
        folders = (self.root / "earlier" / str(number) for number in itertools.count(1))
        folder = next(folder for folder in folders if not folder.exists())
        folder.mkdir(parents=True)
        for name in (*_REPORTS, _RECIPE, INDEX):
            if (self.root / name).exists():
                shutil.move(self.root / name, folder / name)
