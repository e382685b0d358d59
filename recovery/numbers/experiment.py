"""Training every encoding of a recipe, and testing them on the same held-out problems."""

import random
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, get_args

from data_gen.base.destinations import writing
from data_gen.base.errors import InputError
from data_gen.base.files import (
    PathText,
    flush_to_disk,
    read_json,
    user_path,
    write_atomically,
    write_json,
    write_lines,
)
from data_gen.base.format_version import FORMAT_VERSION, refuse_newer
from data_gen.base.leases import Leases
from data_gen.base.validation import validate
from data_gen.numbers.expressions import as_choice, read_choices
from data_gen.numbers.tasks import TaskSettings
from data_gen.problems import split_of
from recovery.compute import stops
from recovery.compute.progress import Display
from recovery.numbers import comparison, folders
from recovery.numbers.model import NumberModel
from recovery.numbers.results import (
    Result,
    held_out,
    score_calculations,
    score_choices,
    score_questions,
)
from recovery.numbers.settings import Experiment, Name
from recovery.numbers.text import Passages
from recovery.numbers.trainer import Trainer
from recovery.recipe.loader import Overrides, apply_overrides, dump_recipe, read_recipe
from recovery.recipe.shipped import RECIPES
from recovery.stages.executor import explain

Test = Callable[[NumberModel], list[Result]]

SHELF = RECIPES / "numbers"
_RECIPE = "numbers.yaml"
_FACTS = "training.json"
_COMPARISON = "comparison.json"
_TEXT = "text.json"
_LOCK = ".lock"
_CHECKPOINT = "checkpoint.pt"


def load_experiment(recipe: PathText, overrides: Overrides = ()) -> Experiment:
    values = read_recipe(recipe, SHELF)
    apply_overrides(values, overrides)
    return validate(Experiment, values, f"recipe {recipe}")


def train(
    recipe: PathText, *, out: PathText | None = None, overrides: Overrides = ()
) -> dict[str, Any]:
    """Train or resume each encoding, and return their comparison."""
    loaded = load_experiment(recipe, overrides)
    folder = Path("runs", loaded.name) if out is None else user_path(out)
    tests = _tests(loaded)
    _refuse_newer(folder)
    _check_same_training(loaded, folder)
    is_due = any(not (folder / name / _FACTS).is_file() for name in loaded.encodings)
    text = Passages.read(loaded) if is_due else None
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        # No lease could ever replace an empty file of this name.
        if (folder / _LOCK).is_file() and not (folder / _LOCK).stat().st_size:
            (folder / _LOCK).unlink()
        if not (lock := Leases().try_take(folder / _LOCK)):
            raise InputError(f"another run is training in {folder}. Wait, or choose another --out.")
    with ExitStack() as stack, stops.handled(), Display() as display:
        stack.callback(lock.release)
        if text:
            _hold_to_text(text, folder)
        write_atomically(folder / _RECIPE, dump_recipe(loaded))
        for name in loaded.encodings:
            if not (folder / name / _FACTS).is_file():
                try:
                    _train_one(loaded, name, folder / name, display, text)
                except Exception as error:
                    raise explain(error, name, folder / name, "training") from error.__cause__
        return _compare(loaded, tests, folder)


def evaluate(folder: PathText, *, overrides: Overrides = ()) -> dict[str, Any]:
    """Test a folder's models again. `overrides` may change `evaluation`, or drop encodings."""
    root = user_path(folder)
    if not (root / _RECIPE).is_file():
        raise InputError(
            f"{root} has no {_RECIPE}. Give the --out folder of `recovery numbers train`."
        )
    _refuse_newer(root)
    loaded = load_experiment(root / _RECIPE, overrides)
    _check_same_training(loaded, root)
    if missing := [name for name in loaded.encodings if not (root / name / _FACTS).is_file()]:
        raise InputError(f"{root} has no finished {missing[0]}. Repeat `recovery numbers train`.")
    return _compare(loaded, _tests(loaded), root)


def _refuse_newer(folder: Path) -> None:
    for path in [*folder.glob(_COMPARISON), *folder.glob(f"*/model/{folders.DESCRIPTION}")]:
        refuse_newer(read_json(path), path)


def _check_same_training(recipe: Experiment, folder: Path) -> None:
    """Models of other settings would not be a fair comparison, and nothing is overwritten."""
    # A first attempt that left nothing, as when memory runs out, binds no setting.
    if not (_is_trained(folder) and (folder / _RECIPE).is_file()):
        # A first attempt leaves its recipe and a folder for an encoding.
        names = {path.name for path in folder.glob("*")} - {_LOCK}
        encodings = set(get_args(Name))
        is_first_attempt = bool(names & encodings) and names <= encodings | {_RECIPE, _TEXT}
        if names and not is_first_attempt:
            raise InputError(f"--out {folder} holds other files. Choose a new or empty folder.")
        return
    old = load_experiment(folder / _RECIPE)
    for key in ("seed", "encoding", "backbone", "tasks", "training", "text", "grpo"):
        if getattr(old, key) != getattr(recipe, key):
            raise InputError(f"{folder} was trained with another `{key}`. Train in a new folder.")


def _is_trained(folder: Path) -> bool:
    return any([*folder.glob(f"*/{_FACTS}"), *folder.glob(f"*/{_CHECKPOINT}")])


def _hold_to_text(text: Passages, folder: Path) -> None:
    found = {"checksum": text.checksum}
    if _is_trained(folder) and read_json(folder / _TEXT) != found:
        raise InputError(f"the text has changed since {folder} was begun. Train in a new folder.")
    write_json(folder / _TEXT, found)


def _train_one(
    recipe: Experiment, name: Name, folder: Path, display: Display, text: Passages | None
) -> None:
    started, checkpoint = time.monotonic(), folder / _CHECKPOINT
    folder.mkdir(exist_ok=True)
    trainer = Trainer(recipe, name, display.say, text)
    display.start(name)
    facts = trainer.train(checkpoint, partial(display.update, name))
    shutil.rmtree(folder / "model", ignore_errors=True)
    folders.save(trainer.model, trainer.description, folder / "model")
    flush_to_disk((folder / "model").iterdir())
    write_json(folder / _FACTS, facts)
    checkpoint.unlink()
    display.end(name, time.monotonic() - started)


def _tests(recipe: Experiment) -> dict[str, Test]:
    count = recipe.evaluation.problems
    if recipe.is_calculator:
        return {"held out": partial(score_calculations, questions=held_out(None, "probe", count))}
    tests: dict[str, Test] = {
        name: partial(score_questions, questions=held_out(tasks, "probe", count))
        for name, tasks in ({"held out": recipe.tasks} | recipe.evaluation.tests).items()
    }
    if "expression" in recipe.tasks.names:
        questions, rng = (
            held_out(TaskSettings(names=("expression",)), "probe", count),
            random.Random(0),
        )
        choices = [as_choice(question, rng) for question in questions]
        tests["generated four-choice test (chance is 25%)"] = partial(
            score_choices, choices=choices, ends=True
        )
    if path := recipe.evaluation.choices_file:
        # The file's own rule scores no end. Its small sums also occur among the training problems.
        choices = read_choices(path)
        tests[f"{Path(path).name}, all items"] = partial(score_choices, choices=choices, ends=False)
        if unseen := [one for one in choices if split_of(one.identity) != "training"]:
            name = f"{Path(path).name}, items never trained on"
            tests[name] = partial(score_choices, choices=unseen, ends=False)
    return tests


def _compare(recipe: Experiment, tests: dict[str, Test], folder: Path) -> dict[str, Any]:
    results: dict[str, dict[str, list[Result]]] = {}
    for name in recipe.encodings:
        model = folders.load(folder / name / "model")
        results[name] = {test: score(model) for test, score in tests.items()}
        rows = ({"test": test} | row for test, found in results[name].items() for row in found)
        write_lines(folder / name / "results.jsonl", rows)
    found = {
        "format_version": FORMAT_VERSION,
        "name": recipe.name,
        "training": {name: read_json(folder / name / _FACTS) for name in recipe.encodings},
        "results": comparison.compare(results),
    }
    write_json(folder / _COMPARISON, found)
    write_atomically(folder / "comparison.md", comparison.markdown(found))
    write_atomically(folder / "comparison.svg", comparison.plot(found).decode())
    return found
