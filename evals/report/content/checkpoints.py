"""A method's curve from its checkpoints, which may have fewer seeds and items than its end."""

from statistics import fmean

from data_gen.base.errors import InputError
from evals.arms import ARMS
from evals.results import Pair
from evals.run_folder.reader import RunFolder
from evals.run_folder.schema import ModelEntry
from evals.stats.curves import Point, measure_point
from evals.stats.inputs import MethodRuns

# A checkpoint has the subject, and the comparator too if the method trains it.
Checkpoint = tuple[ModelEntry, ModelEntry | None]


def curve(run: RunFolder, before: Pair, method: MethodRuns, reference: float) -> list[Point]:
    """Measure a point at each checkpoint, and one at the end."""
    spent = fmean(each.tokens["subject"] for each in method.runs if each.tokens)
    by_seed = [_checkpoints(run, method.name, each.seed) for each in method.runs]
    points: list[Point] = []
    # Seeds may differ in their number of updates, so their checkpoints are matched by rank.
    for seeds in zip(*filter(None, by_seed), strict=False):
        tokens = fmean(_tokens_at(run, subject) for subject, _ in seeds)
        if not 0 < tokens < spent or (points and tokens <= points[-1].tokens):
            continue
        start = before.on_items(run.results(seeds[0][0]).levels("item"))
        pairs = [
            Pair(run.results(subject), run.results(comparator) if comparator else start.comparator)
            for subject, comparator in seeds
        ]
        points.append(measure_point(tokens, start, pairs, reference))
    return [*points, measure_point(spent, before, [each.pair for each in method.runs], reference)]


def _checkpoints(run: RunFolder, method: str, seed: int | None) -> list[Checkpoint]:
    subject, comparator = (
        run.models("checkpoint", arm=arm, method=method, seed=seed) for arm in ARMS
    )
    if run.study.method(method).arms != ARMS:
        return [(model, None) for model in subject]
    if [model.step for model in subject] != [model.step for model in comparator]:
        raise InputError(
            f"{run.folder / 'study.json'} lists checkpoints at different steps for the arms of "
            f"{method}, seed {seed}. Repeat `recovery run` to write the file anew."
        )
    return list(zip(subject, comparator, strict=True))


def _tokens_at(run: RunFolder, checkpoint: ModelEntry) -> int:
    *earlier, stage = run.trainings(checkpoint)
    before = sum(one.tokens for one in earlier)
    # A checkpoint without a number is the end of a step of a chain.
    if checkpoint.checkpoint is None and checkpoint.step is None:
        return before + stage.tokens
    for update in stage.updates:
        if update.step == checkpoint.step:
            return before + update.tokens
    raise InputError(
        f"{stage.folder / 'metrics.jsonl'} has no step {checkpoint.step}, at which "
        f"{checkpoint.probe} was taken. Restore the file from a copy."
    )
