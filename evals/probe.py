"""The digit probe: greedy accuracy, extraction and the likelihood endpoint, one row a prompt."""

import json
import math
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from data_gen.errors import InputError
from data_gen.items import Prompt
from evals.grader import grade
from evals.language_model import LanguageModel, Request, Response

# Memory stays flat however large the probe is.
_PROMPTS_AT_ONCE = 900


def score_prompts(
    model: LanguageModel, prompts: Iterable[Prompt], completion_bytes: int
) -> Iterator[dict[str, Any]]:
    remaining = iter(prompts)
    while chunk := list(islice(remaining, _PROMPTS_AT_ONCE)):
        requests = [Request(prompt.text, prompt.candidates) for prompt in chunk]
        for prompt, response in zip(chunk, model.respond(requests, completion_bytes), strict=True):
            yield _row(prompt, response)


def _row(prompt: Prompt, response: Response) -> dict[str, Any]:
    if not all(map(math.isfinite, response.logprobs)):
        raise InputError(
            f"the model's output on {prompt.item} is not finite, so it has no score. "
            "Its weights hold NaN or infinity, or overflow in this precision."
        )
    result = grade(response.completion, prompt.answer, cut_off=response.cut_off)
    answer_logprob, *distractor_logprobs = response.logprobs
    return {
        "item": prompt.item,
        "format": prompt.format,
        "task": prompt.problem.task,
        "digits": prompt.problem.digits,
        "carries": prompt.problem.carries,
        "problem": prompt.problem.identity,
        "prompt": prompt.text,
        "answer": prompt.answer,
        "completion": response.completion,
        "extracted": result.extracted,
        "correct": result.correct,
        "answer_logprob": round(answer_logprob, 5),
        "choice_correct": answer_logprob > max(distractor_logprobs),
    }


def write_results(rows: Iterable[dict[str, Any]], path: Path) -> dict[str, float]:
    """Write the rows as JSON Lines, and return their means."""
    means = {
        "accuracy": "correct",
        "extraction_rate": "extracted",
        "choice_accuracy": "choice_correct",
        "answer_logprob": "answer_logprob",
    }
    sums, count = dict.fromkeys(means, 0.0), 0
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for row in rows:
            file.write(json.dumps(row) + "\n")
            count += 1
            for name, column in means.items():
                sums[name] += row[column]
    return {"prompts": count} | {name: total / count for name, total in sums.items()}
