"""Which weights a run folder keeps, and removing the others.

A stage without its weights stays finished. It runs again only once another stage needs them.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from data_gen.base.errors import InputError
from data_gen.base.files import PathText, user_path
from evals.run_folder.reader import read_manifest, read_run_folder, read_stage
from recovery.graphs.graph import VARIANT_MARK, Graph
from recovery.models.adapted import is_adapted
from recovery.stages.outputs import Outputs, is_weights
from recovery.stages.stage import Output

# What every other model is made from, and what costs the most. Another machine cannot make them
# again bit for bit, so that losing one would mean running the whole study again.
_FOUNDATIONS = ("base", "transplant", "pretrain", "rescue")


def trim(folder: PathText) -> dict[str, Any]:
    """Remove a finished study's post-trained weights, but for each method's best subject."""
    run = read_run_folder(user_path(folder))
    scores = {
        model.training or "": (model.method or "", run.results(model).accuracy)
        for model in run.models("after", arm="subject")
    }
    lasting = foundations(run.stages)
    kept = {run.stages[name].folder for name in (*lasting, *_best(scores))}
    # An adapter is useless without the earlier steps of its cure, which it was trained upon.
    for model in run.models("after", arm="subject"):
        for later, earlier in pairwise(reversed(run.trainings(model))):
            if later.folder in kept and is_adapted(later.folder / "model"):
                kept.add(earlier.folder)
    # An earlier study's models may be the only copy of something that was shipped.
    kept |= {s.folder for s in run.unused if _is_foundation(s.manifest.stage)}
    kept |= {s.folder for s in run.unused if s.manifest.stage in scores}
    freed, left = 0, {}
    for stage in [*run.stages.values(), *run.unused]:
        freed += _remove(stage.folder, keeping=["model"] if stage.folder in kept else [])
        if size := sum(path.stat().st_size for path in _weights(stage.folder)):
            left[stage.folder.name] = size
    return {"freed_bytes": freed, "kept_bytes": sum(left.values()), "kept": list(left)}


def foundations(stages: Collection[str]) -> list[str]:
    return [name for name in stages if _is_foundation(name)]


def _is_foundation(stage: str) -> bool:
    return stage.partition(VARIANT_MARK)[0].partition(".")[0] in _FOUNDATIONS


def drop_unneeded(
    graph: Graph, outputs: Outputs, due: Collection[str], asked: Collection[str]
) -> None:
    """As a study runs. `due` names the stages left to run, and `asked` those to leave whole."""
    unfinished = [name for name in graph.stages if name in due or not outputs.is_finished(name)]
    needed = {source for name in unfinished for source in graph.stages[name].inputs.values()}
    scores = {}
    for model in graph.models:
        if (model.role, model.arm) == ("after", "subject") and outputs.is_finished(model.probe):
            found = read_stage(outputs.path(Output(model.probe, "scores.json")).parent)
            scores[model.training or ""] = model.method or "", found.accuracy
    needed |= {Output(name, "model") for name in (*foundations(graph.stages), *_best(scores))}
    needed = set(outputs.with_all_beneath(needed))
    for name in graph.stages.keys() - {*unfinished, *asked}:
        parts = [one.part for one in needed if isinstance(one, Output) and one.stage == name]
        folder = outputs.folder(name)
        assert folder is not None
        _remove(folder, keeping=parts)


def _best(scores: Mapping[str, tuple[str, float]]) -> list[str]:
    """From each stage's method and accuracy, those that `export` takes. The first wins a tie."""
    best: dict[str, str] = {}
    for name, (method, accuracy) in scores.items():
        if method not in best or accuracy > scores[best[method]][1]:
            best[method] = name
    return list(best.values())


def _weights(folder: Path) -> Iterator[Path]:
    """Only files that the stage itself wrote, and that lie within its folder."""
    for name in filter(is_weights, read_manifest(folder).outputs):
        if (path := folder / name).is_file() and path.resolve().is_relative_to(folder.resolve()):
            yield path


def _remove(folder: Path, keeping: Iterable[str]) -> int:
    freed, kept = 0, [folder / part for part in keeping]
    for path in _weights(folder):
        if not any(map(path.is_relative_to, kept)):
            try:
                size = path.stat().st_size
                path.unlink()
            except FileNotFoundError:
                continue  # Another job was quicker.
            except OSError as error:
                raise InputError(f"{path} cannot be removed: {error.strerror}") from None
            freed += size
    return freed
