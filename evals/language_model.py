"""What the probe needs of a model. It speaks in text, so it knows no tokenizer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from data_gen.languages import Turns


@dataclass(frozen=True)
class Request:
    prompt: str
    candidates: Sequence[str]
    # Any turns are asked through the model's chat template, in the prompt's place.
    turns: Turns = None


@dataclass(frozen=True)
class Response:
    # The completion is greedy, and ends with its first line that is not blank.
    completion: str
    # This is set where the limit ended the completion first.
    cut_off: bool
    # Each is of a candidate followed by a line end. A model that cannot score gives none.
    logprobs: tuple[float, ...]


class Responder(Protocol):
    def respond(
        self, requests: Sequence[Request], completion_bytes: int, on_done: Callable[[Request], None]
    ) -> list[Response]:
        """Answer the requests in their order. `on_done` hears of each one as it is finished."""

    def count_tokens(self, text: str) -> int: ...


class LanguageModel(Responder, Protocol):
    def bits_per_byte(self, documents: Sequence[str], sequence_length: int) -> float: ...
