"""The probe's plain path, one prompt at a time. It serves any model that transformers can load."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import GenerationConfig


@dataclass(frozen=True)
class Encoded:
    """This is a request in one model's token ids."""

    prompt: list[int]
    candidates: list[list[int]]


@dataclass(frozen=True)
class Rules:
    """These say how every request is scored and completed."""

    # A candidate is scored together with any one of these ids after it.
    line_ends: list[int]
    # It takes the ids that have been written so far.
    is_over: Callable[[list[int]], object]
    most_tokens: int


@dataclass(frozen=True)
class Answer:
    """It has the greedy completion's ids, and a log-probability for each candidate."""

    ids: list[int]
    logprobs: tuple[float, ...]


def answer_each(
    model: Any, requests: Sequence[Encoded], rules: Rules
) -> Iterator[tuple[int, Answer]]:
    """Yield each request's number and its answer, as soon as that is ready."""
    # The checkpoint's own preferences, such as a repetition penalty, would fill in what is unset.
    model.generation_config = GenerationConfig(max_new_tokens=rules.most_tokens, pad_token_id=0)
    for number, request in enumerate(requests):
        logprobs = (_logprob(model, request.prompt, ids, rules) for ids in request.candidates)
        yield number, Answer(_greedy(model, request.prompt, rules), tuple(logprobs))


def _logprob(model: Any, prompt: list[int], candidate: list[int], rules: Rules) -> float:
    ids = torch.tensor([prompt + candidate], device=model.device)
    logits = model(input_ids=ids, use_cache=False).logits[0, len(prompt) - 1 :]
    logprobs = logits.float().log_softmax(-1)  # [candidate's tokens + 1, vocabulary]
    answer = logprobs[range(len(candidate)), candidate].sum()
    line_end = logprobs[-1, rules.line_ends].logsumexp(0)
    return float(answer + line_end)


def _greedy(model: Any, prompt: list[int], rules: Rules) -> list[int]:
    def is_over(ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        so_far = ids[0, len(prompt) :].tolist()
        return torch.tensor([bool(rules.is_over(so_far))], device=ids.device)

    ids = torch.tensor([prompt], device=model.device)
    written = model.generate(ids, attention_mask=torch.ones_like(ids), stopping_criteria=[is_over])
    return written[0, len(prompt) :].tolist()
