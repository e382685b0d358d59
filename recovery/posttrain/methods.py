"""The ways to post-train an arm. A new one adds a settings class and a `fit` function here."""

from collections.abc import Callable
from typing import Any

from recovery.model_folders.context import check_context
from recovery.posttrain import grpo, sft
from recovery.posttrain.schedule import Cost, Schedule
from recovery.posttrain.settings import Grpo, Method, Sft
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.run import TrainingRun

# It leaves the model in `run.out`, and returns `tokens` and whatever else the report should know.
Fit = Callable[[TrainingRun, Vocabulary, Schedule, Cost, Any], dict[str, Any]]

_FITS: dict[type[Method], Fit] = {Sft: sft.fit, Grpo: grpo.fit}


def posttrain(run: TrainingRun, schedule: Schedule, method: Method) -> dict[str, Any]:
    vocabulary = Vocabulary.load(run.model)
    cost = schedule.cost(vocabulary)
    check_context(run.model, cost.longest_row, "the longest training example")
    facts = _FITS[type(method)](run, vocabulary, schedule, cost, method)
    return {"steps": len(schedule.steps), "learning_rate": run.learning_rate} | facts
