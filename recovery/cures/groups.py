"""Groups of rollouts from an arm as it is, to see what a step would have to learn from."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from data_gen.examples import Example
from recovery.compute.cpu_memory import reusing_memory
from recovery.cures.mixing import Group, RewardedRollout
from recovery.cures.parts import RolloutUse
from recovery.cures.schedule import Cost, Meter, encode_example
from recovery.inference.rollouts import Rollout, RolloutRule
from recovery.inference.sampling import sample
from recovery.inference.transformers_model import TransformersModel
from recovery.models.context import check_context
from recovery.training.settings import Precision

_GROUPS_AT_ONCE = 32


@torch.inference_mode()
def sample_groups(
    folder: Path,
    examples: Sequence[Example],
    use: RolloutUse,
    *,
    precision: Precision,
    packs: bool,
    seed: int,
    progress: Callable[[int, int], None],
) -> Iterator[Group]:
    loaded = TransformersModel(folder, precision, packs=packs)
    model, vocabulary, size = loaded.model, loaded.vocabulary, use.size.group_size
    cost = Cost(use.size).plus(examples, Meter(vocabulary))
    check_context(folder, cost.longest_row, "the longest training example")
    rule = RolloutRule(vocabulary, model.config.vocab_size)
    rng, spent = np.random.default_rng(seed), 0
    with reusing_memory(loaded.device.type):
        for first in range(0, len(examples), _GROUPS_AT_ONCE):
            batch = examples[first : first + _GROUPS_AT_ONCE]
            encoded = [encode_example(example, vocabulary) for example in batch]
            prompts = [prompt for prompt, _ in encoded for _ in range(size)]
            limits = [cost.limit(len(answer)) for _, answer in encoded for _ in range(size)]
            draws = rng.random((len(prompts), cost.completion_limit))
            written = sample(model, prompts, draws, use.temperature, rule.has_ended, limits)
            for number, example in enumerate(batch):
                group = written[number * size : (number + 1) * size]
                tokens = sum(len(prompts[number * size]) + len(ids) for ids in group)
                spent += tokens
                yield Group(
                    stratum=example.stratum,
                    prompt=example.prompt,
                    answer=example.answer,
                    rollouts=[_rewarded(example, rule.rollout(ids), use) for ids in group],
                    tokens=tokens,
                )
            progress(spent, cost.tokens)


def _rewarded(example: Example, rollout: Rollout, use: RolloutUse) -> RewardedRollout:
    grade = rollout.grade(example.answer)
    return RewardedRollout(
        text=rollout.completion,
        cut_off=rollout.cut_off,
        correct=grade.correct,
        extracted=grade.extracted,
        reward=use.earned(example, rollout),
    )
