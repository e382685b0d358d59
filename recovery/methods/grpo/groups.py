"""Groups of rollouts from an arm as it is, to see what GRPO would have to learn from."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from data_gen.examples import Example
from recovery.compute.cpu_memory import reusing_memory
from recovery.inference.transformers_model import TransformersModel
from recovery.methods.grpo.rollouts import RolloutRule
from recovery.methods.grpo.shared_prompts import sample
from recovery.models.context import check_context
from recovery.packing.attention import takes_packing
from recovery.posttraining.schedule import Cost, Meter, Rollouts, encode_example
from recovery.training.settings import Precision

_GROUPS_AT_ONCE = 32


@torch.inference_mode()
def sample_groups(
    folder: Path,
    examples: Sequence[Example],
    rollouts: Rollouts,
    *,
    temperature: float,
    precision: Precision,
    packs: bool,
    seed: int,
    progress: Callable[[int, int], None],
) -> Iterator[dict[str, Any]]:
    """One row a group, with each rollout's text and grade."""
    loaded = TransformersModel(folder, precision, packs=packs)
    model, vocabulary, size = loaded.model, loaded.vocabulary, rollouts.group_size
    cost = Cost(rollouts).plus(examples, Meter(vocabulary))
    check_context(folder, cost.longest_row, "the longest training example")
    rule = RolloutRule(vocabulary, model.config.vocab_size)
    write = sample if takes_packing(model) else sample_each
    rng, spent = np.random.default_rng(seed), 0
    with reusing_memory(loaded.device.type):
        for first in range(0, len(examples), _GROUPS_AT_ONCE):
            some = examples[first : first + _GROUPS_AT_ONCE]
            encoded = [encode_example(example, vocabulary) for example in some]
            prompts = [prompt for prompt, _ in encoded for _ in range(size)]
            limits = [cost.limit(len(answer)) for _, answer in encoded for _ in range(size)]
            draws = rng.random((len(prompts), cost.completion_limit))
            written = write(model, prompts, draws, temperature, rule.has_ended, limits)
            for number, example in enumerate(some):
                group = written[number * size : (number + 1) * size]
                tokens = sum(len(prompts[number * size]) + len(ids) for ids in group)
                spent += tokens
                yield _row(example, group, rule) | {"tokens": tokens}
            progress(spent, cost.tokens)


def _row(example: Example, group: list[list[int]], rule: RolloutRule) -> dict[str, Any]:
    return {
        "stratum": example.stratum,
        "prompt": example.prompt,
        "answer": example.answer,
        "rollouts": [
            {"text": rule.vocabulary.decode(ids), "cut_off": not rule.has_ended(ids)}
            | vars(rule.grade(ids, example.answer))
            for ids in group
        ],
    }


def sample_each(
    model: Any,
    prompts: list[list[int]],
    draws: np.ndarray,
    temperature: float,
    has_ended: Callable[[list[int]], bool],
    limits: Sequence[int],
) -> list[list[int]]:
    """The plain form of `sample`, for any model: a whole pass for every token."""
    written: list[list[int]] = [[] for _ in prompts]
    for ids, prompt, row, limit in zip(written, prompts, draws, limits, strict=True):
        while not ids or not (has_ended(ids) or len(ids) == limit):
            given = torch.tensor([prompt + ids], device=model.device)
            logits = model(input_ids=given, use_cache=False).logits[0, -1].float()
            totals = (logits / temperature).softmax(-1).cumsum(0, dtype=torch.float64)
            ids.append(min(int((totals <= row[len(ids)] * totals[-1]).sum()), len(totals) - 1))
    return written
