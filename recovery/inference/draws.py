"""What passes to and from vLLM, in this process or on a server: token ids, never text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from recovery.training.settings import Precision

DTYPE_NAMES: dict[Precision, str] = {"fp32": "float32", "bf16": "bfloat16"}
# In this mode vLLM reports the log-probabilities that it drew with, after the temperature.
LOGPROBS_MODE = "processed_logprobs"


@dataclass(frozen=True)
class Draw:
    """It asks vLLM for one completion, which is greedy at a temperature of 0."""

    prompt: Sequence[int]
    # A draw ends with the first of these, or after `most_tokens`.
    stops: Sequence[int]
    most_tokens: int
    temperature: float = 0.0
    seed: int | None = None

    def parameters(self) -> dict[str, Any]:
        """Return vLLM's sampling parameters. A server would fill any gap from its checkpoint."""
        return {
            "max_tokens": self.most_tokens,
            "stop_token_ids": list(self.stops),
            "ignore_eos": True,
            "temperature": self.temperature,
            "seed": self.seed,
            "top_p": 1.0,
            "top_k": 0,
            "min_p": 0.0,
            "repetition_penalty": 1.0,
            "logprobs": 0,
        }


@dataclass(frozen=True)
class Sample:
    """It is vLLM's answer to a draw, with the log-probability of each id."""

    ids: list[int]
    logprobs: list[float]
