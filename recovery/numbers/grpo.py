"""GRPO on top of the trained calculator, by hand: TRL cannot sample from a looped model."""

import copy
import random
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import TypedDict

import torch

from data_gen.numbers import traces
from data_gen.numbers.questions import OPERATIONS, Question
from recovery.numbers.encodings.interface import Row
from recovery.numbers.gradient import add_gradient
from recovery.numbers.model import NumberModel
from recovery.numbers.results import score_calculations
from recovery.numbers.settings import Reinforcement
from recovery.training.run import derive_seed


class GrpoFacts(TypedDict):
    # These two are accuracies on the validation problems.
    before: float
    after: float
    # A step whose groups all have equal rewards makes no update.
    updates: int
    kept: bool


def reinforce(
    model: NumberModel,
    plan: Reinforcement,
    validation: Sequence[Question],
    *,
    seed: int,
    micro_batch_tokens: int,
) -> GrpoFacts:
    """Train the model in place. New weights stay only if they get more of `validation` right."""

    def accuracy() -> float:
        return fmean(row["correct"] for row in score_calculations(model, validation))

    before, start = accuracy(), copy.deepcopy(model.state_dict())
    optimiser = torch.optim.AdamW(
        model.parameters(), plan.learning_rate, (0.9, 0.95), weight_decay=0
    )
    rng, updates = random.Random(derive_seed(seed, "numbers", "grpo")), 0
    torch.manual_seed(rng.getrandbits(63))
    for _ in range(plan.steps):
        signs = rng.choices(list(OPERATIONS), k=plan.problems_per_step)
        drawn = [traces.draw_calculation(sign, "training", rng, uniform=True) for sign in signs]
        rows, advantages = rollouts(model, [one.prompt for one in drawn], plan.group_size)
        if rows:
            add_gradient(model, rows, micro_batch_tokens, weights=advantages)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            optimiser.zero_grad()
            updates += 1
    after = accuracy()
    if after <= before:
        model.load_state_dict(start)
    return GrpoFacts(before=before, after=after, updates=updates, kept=after > before)


def rollouts(
    model: NumberModel, prompts: list[str], group_size: int
) -> tuple[list[Row], list[float]]:
    """Sample a group for each prompt. Return the rollouts of mixed groups, and their advantages."""
    starts = [model.encoding.prompt(prompt) for prompt in prompts]
    longest = traces.LONGEST[model.encoding.settings.grammar]
    repeated = [start for start in starts for _ in range(group_size)]
    written = model.write(repeated, longest, samples=True)
    rows, advantages = [], []
    for number, (prompt, start) in enumerate(zip(prompts, starts, strict=True)):
        group = written[number * group_size : (number + 1) * group_size]
        answer = traces.answer_of(traces.Calculation.parse(prompt).trace("plain"))
        given = (traces.answer_of(model.encoding.detokenize(one)) for one in group)
        rewards = [1.0 if one == answer else 0.0 for one in given]
        if spread := stdev(rewards):
            rows += [Row(start + one, len(start)) for one in group]
            advantages += [(reward - fmean(rewards)) / spread for reward in rewards]
    return rows, advantages
