"""A model as an endpoint or a method meets it: a folder, which is loaded once it is asked."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from evals.language_model import Request, Response
from evals.probe import count_progress
from recovery.inference.engines import load_language_model
from recovery.training.settings import Compute, Engine, Precision


@dataclass
class LoadedModel(os.PathLike[str]):
    """It answers prompts. As a path, it is a folder that any program can load, adapters merged."""

    folder: Path
    precision: Precision
    engine: Engine
    compute: Compute
    progress: Callable[[int, int], None] = lambda done, total: None

    def __fspath__(self) -> str:
        return os.fspath(self._plain)

    @cached_property
    def _plain(self) -> os.PathLike[str]:
        from recovery.training.saving import PlainFolder

        return PlainFolder(self.folder)

    @cached_property
    def _responder(self) -> Any:
        return load_language_model(self.folder, self.precision, self.engine, self.compute)

    @property
    def network(self) -> Any:
        """This is the transformers model, frozen and on the study's device."""
        on_transformers = self._responder.scorer if self.engine == "vllm" else self._responder
        return on_transformers.model.requires_grad_(False)

    def encode(self, text: str) -> list[int]:
        """Return the text's ids in the model's own tokenizer."""
        return self._responder.vocabulary.encode(text)

    def decode(self, ids: Sequence[int]) -> str:
        """Return the text of the model's own ids."""
        return self._responder.vocabulary.decode([int(one) for one in ids])

    def complete(self, prompts: Sequence[str], completion_bytes: int = 64) -> list[Response]:
        """Complete each prompt greedily, to the end of the first line that is not blank.

        A response has the `completion`, and is `cut_off` if it ran into `completion_bytes` first.
        """
        return self.respond([Request(prompt, ()) for prompt in prompts], completion_bytes)

    def respond(self, requests: Sequence[Request], completion_bytes: int) -> list[Response]:
        """Do as `complete` does, and also give the `logprobs` of each request's candidates."""
        on_done = count_progress(self._responder, [one.prompt for one in requests], self.progress)
        return self._responder.respond(requests, completion_bytes, on_done) if requests else []
