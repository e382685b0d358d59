"""Training every encoding of a recipe, and testing them on the same held-out problems.

Each training is a stage, whose folder has the encoding's plain name. No fingerprint keeps two
settings apart there, so the experiment's folder is bound to the first that trains anything in it.
"""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import get_args

from data_gen.base.aside import EARLIER
from data_gen.base.destinations import writing
from data_gen.base.drafts import is_draft
from data_gen.base.errors import InputError
from data_gen.base.files import (
    PathText,
    as_json,
    read_json,
    user_path,
)
from data_gen.base.format_version import FORMAT_VERSION, refuse_newer
from data_gen.base.leases import lease
from data_gen.base.overlaps import check_apart
from data_gen.base.validation import validate
from data_gen.base.written import WRITTEN, read_written, write_own
from evals.run_folder.upgrade import move_unfinished_encodings
from recovery.compute import stops
from recovery.compute.progress import Display
from recovery.numbers import comparison, folders
from recovery.numbers.comparison import Comparison
from recovery.numbers.results import Result, Scorer, scorers_of
from recovery.numbers.settings import ODD, Experiment, Name
from recovery.numbers.text import Passages
from recovery.numbers.trainer import CHECKPOINT, FACTS, EncodingTraining, TrainingFacts
from recovery.recipe.loader import Overrides, apply_overrides, dump_recipe, read_recipe
from recovery.recipe.shipped import RECIPES
from recovery.running.litter import clear_litter
from recovery.stages.executor import Executor
from recovery.stages.outputs import Identity, Outputs
from recovery.stages.pins import PINS, Pins, named_files
from recovery.stages.stage import Stage
from recovery.stages.unfinished import lock_file
from recovery.training.settings import Compute

SHELF = RECIPES / "numbers"
_RECIPE = "numbers.yaml"
_COMPARISON = "comparison.json"
_TEXT = "text.json"
# These sections of a recipe decide what is trained.
_BOUND_KEYS = ("seed", "encoding", "backbone", "tasks", "training", "text", "grpo")


class _EncodingFolders(Outputs):
    def place(self, stage: Stage, identity: Identity) -> Path:
        return self.root / stage.name


def load_experiment(recipe: PathText, overrides: Overrides = ()) -> Experiment:
    values = read_recipe(recipe, SHELF)
    apply_overrides(values, overrides)
    return validate(Experiment, values, f"recipe {recipe}")


def train(
    recipe: PathText, *, out: PathText | None = None, overrides: Overrides = ()
) -> Comparison:
    """Train or resume each encoding of a number experiment, and return their comparison.

    `recipe` is a YAML file or the name of a shipped experiment, and `out` is its folder, by default
    runs/NAME. `overrides` changes keys of the recipe, as a mapping from dotted keys or as KEY=VALUE
    texts.
    """
    loaded = load_experiment(recipe, overrides)
    root = Path("runs", loaded.name) if out is None else user_path(out)
    scorers = scorers_of(loaded)
    _check_folder(loaded, root)
    if not _is_bound(root):
        check_apart(root, named_files(loaded))
    text = Passages.read(loaded) if _unfinished(loaded, root) else None
    with stops.handled(), Display() as display, _held(root):
        unfinished = _bind_folder(loaded, text, root)
        stages: dict[str, Stage] = {
            name: EncodingTraining.of(loaded, name, text) for name in unfinished
        }
        executor = Executor(_EncodingFolders(root, stages, Pins(root / PINS)), Compute(), display)
        for stage in stages.values():
            executor.finish_stage(stage)
        clear_litter(root, (root / name for name in loaded.encodings))
        return _compare(loaded, scorers, root)


def evaluate(folder: PathText, *, overrides: Overrides = ()) -> Comparison:
    """Test the models that `train` left in `folder` again, and return their comparison.

    `overrides` may change the keys under `evaluation`, or drop some of the `encodings`.
    """
    root = user_path(folder)
    if not (root / _RECIPE).is_file():
        raise InputError(
            f"{root} has no {_RECIPE}. Give the --out folder of `recovery numbers train`."
        )
    # A newer release's recipe may have other keys, so this comes before it is read.
    _refuse_newer(root)
    loaded = load_experiment(root / _RECIPE, overrides)
    _check_folder(loaded, root)
    if missing := _unfinished(loaded, root):
        raise InputError(f"{root} has no finished {missing[0]}. Repeat `recovery numbers train`.")
    return _compare(loaded, scorers_of(loaded), root)


def _unfinished(recipe: Experiment, root: Path) -> list[Name]:
    return [name for name in recipe.encodings if not (root / name / FACTS).is_file()]


def _is_bound(root: Path) -> bool:
    """Tell whether the folder holds a model or a checkpoint, and the recipe that trained it."""
    if not (root / _RECIPE).is_file():
        return False
    return any(root.glob(f"*/{FACTS}")) or any(root.rglob(CHECKPOINT))


def _refuse_newer(root: Path) -> None:
    for path in [*root.glob(_COMPARISON), *root.glob(f"*/model/{folders.DESCRIPTION}")]:
        refuse_newer(read_json(path), path)


def _check_folder(recipe: Experiment, root: Path) -> None:
    """Refuse a folder of other files, or of other settings, whose models would compare unfairly."""
    _refuse_newer(root)
    if _is_bound(root):
        old = load_experiment(root / _RECIPE)
        for key in _BOUND_KEYS:
            if getattr(old, key) != getattr(recipe, key):
                raise InputError(f"{root} was trained with another `{key}`. Train in a new folder.")
        return
    # An attempt that failed at once, as when memory runs out, binds no setting. The record is the
    # first thing that it wrote, or else it left only its recipe and the folder of an encoding.
    names = {path.name.removesuffix(".partial") for path in root.glob("*") if not is_draft(path)}
    names = {name for name in names if ".lock" not in name}
    encodings = set(get_args(Name))
    has_begun = _RECIPE in read_written(root) or (_RECIPE in names and bool(names & encodings))
    if names and not (
        has_begun and names <= encodings | {_RECIPE, _TEXT, WRITTEN, EARLIER, "stop"}
    ):
        raise InputError(f"--out {root} holds other files. Choose a new or empty folder.")


@contextmanager
def _held(root: Path) -> Iterator[None]:
    """Within this, no job with other settings can bind the folder."""
    with ExitStack() as stack:
        with writing(root):
            root.mkdir(parents=True, exist_ok=True)
            stack.enter_context(lease(lock_file(root / _RECIPE)))
        yield


def _bind_folder(recipe: Experiment, text: Passages | None, root: Path) -> list[Name]:
    """Write the recipe into the held folder, and return the encodings that are left to train."""
    # Another job may have trained here while this one waited.
    _check_folder(recipe, root)
    unfinished = _unfinished(recipe, root)
    with writing(root):
        written = {_RECIPE: dump_recipe(recipe).encode()}
        if text:
            checksum = {"checksum": text.checksum}
            if _is_bound(root) and read_json(root / _TEXT) != checksum:
                raise InputError(
                    f"the text has changed since {root} was begun. Train in a new folder."
                )
            written[_TEXT] = as_json(checksum).encode()
        write_own(root, written)
        move_unfinished_encodings(root, unfinished)
    return unfinished


def _compare(recipe: Experiment, scorers: dict[str, Scorer], root: Path) -> Comparison:
    results: dict[str, dict[str, list[Result]]] = {}
    written: dict[str, str] = {}
    training: dict[str, TrainingFacts] = {
        name: read_json(root / name / FACTS) for name in recipe.encodings
    }
    if not all(facts.get("left_out_twins") for facts in training.values()):
        # These tables would pass off answers from memory as the rule.
        scorers = {test: score for test, score in scorers.items() if not test.endswith(ODD)}
    for name in recipe.encodings:
        model = folders.load(root / name / "model")
        results[name] = {test: score(model) for test, score in scorers.items()}
        rows = ({"test": test, **row} for test, found in results[name].items() for row in found)
        written[f"{name}/results.jsonl"] = "".join(json.dumps(row) + "\n" for row in rows)
    found = Comparison(
        format_version=FORMAT_VERSION,
        name=recipe.name,
        training=training,
        results=comparison.compare(results),
    )
    written |= {_COMPARISON: as_json(found), "comparison.md": comparison.markdown(found)}
    files = {name: text.encode() for name, text in written.items()}
    with writing(root):
        write_own(root, files | {"comparison.svg": comparison.plot(found)})
    return found
