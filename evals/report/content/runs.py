"""A method's runs as the statistics take them, and the tokens that they spent."""

from evals.arms import ARMS
from evals.report.shapes import Choices, Spending
from evals.run_folder.reader import RunFolder
from evals.run_folder.schema import ModelEntry, StepEntry
from evals.run_folder.treatment import read_signal, read_sweep
from evals.stats.inputs import BitsPerByte, MethodRuns, Run


def method_runs(run: RunFolder, name: str) -> MethodRuns:
    entry = run.study.method(name)
    runs = [_one_seed(run, name, seed) for seed in run.seeds(name)]
    if entry.is_pretraining:
        return MethodRuns(name, runs, declared=False, is_pretraining=True)
    return MethodRuns(
        name,
        runs,
        declared=name in run.study.methods,
        budget_tokens=run.study.budget_tokens,
        planned_seeds=run.study.recipe.get("posttraining", {}).get("seeds"),
        subject_only=entry.arms != ARMS,
    )


def _one_seed(run: RunFolder, name: str, seed: int | None) -> Run:
    """Add up the steps of a cure. Its signal is that of the step whose rewards were least mixed."""
    entry, arms = run.study.method(name), run.arms("after", method=name, seed=seed)
    pair = run.pair_of(arms)
    tokens, mixed, trained_on = dict.fromkeys(ARMS, 0), {}, set()
    for arm in entry.arms:
        stages = run.trainings(arms[arm])
        tokens[arm] = sum(stage.tokens for stage in stages)
        shares = [stage.facts.mixed_groups for stage in stages]
        if sampled := [share for share in shares if share is not None]:
            mixed[arm] = min(sampled)
        if not entry.is_pretraining:
            for stage in stages:
                trained_on.update(stage.read("problems.json", list[str]))
    leaked = len(trained_on.intersection(pair.subject.levels("problem")))
    return Run(pair, seed, tokens, leaked, mixed or None, bits_per_byte(run, arms))


def bits_per_byte(run: RunFolder, arms: dict[str, ModelEntry]) -> BitsPerByte | None:
    """Return both arms' scores on held-out text, or None unless both have some."""
    scores = {arm: run.bits_per_byte(model) for arm, model in arms.items()}
    return scores if all(scores.values()) else None


def spending(run: RunFolder, method: MethodRuns) -> Spending:
    chain = run.study.method(method.name).steps
    own: Choices = {"sweep": None, "signal": None}
    if not chain:
        own = _choices(run, run.study.steps(method.name)[0])
    found: Spending = {
        "runs": [{"seed": each.seed, "tokens": dict(each.tokens or {})} for each in method.runs],
        "teacher_tokens": max(
            sum(stage.facts.teacher_tokens for stage in run.trainings(model))
            for model in run.models("after", method=method.name)
        ),
        **own,
    }
    if chain:
        found["steps"] = {
            step.name: {
                "budget_tokens": step.budget_tokens,
                "most_tokens": max(stage.tokens for stage in run.step_runs(method.name, step)),
                **_choices(run, step),
            }
            for step in chain
        }
    return found


def _choices(run: RunFolder, step: StepEntry) -> Choices:
    sweep, signal = read_sweep(run, step), read_signal(run, step)
    return {
        "sweep": sweep.model_dump() if sweep else None,
        "signal": signal.model_dump() if signal else None,
    }
