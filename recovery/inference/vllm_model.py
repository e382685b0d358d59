"""The probe's model with greedy decoding on vLLM.

Likelihoods and bits per byte stay on transformers. A candidate's score sums over every token that
starts a new line, and vLLM could give that sum only by returning the whole vocabulary each time.
"""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from evals.language_model import Request, Response
from recovery.inference.completion import Ending, ending
from recovery.inference.draws import Draw
from recovery.inference.transformers_model import TransformersModel
from recovery.inference.vllm_engine import LocalEngine
from recovery.models.context import check_context
from recovery.tokens.answers import encode_together, stop_ids
from recovery.training.saving import PlainFolder
from recovery.training.settings import GpuPath, Precision


class VllmModel:
    """It is a `LanguageModel` that holds its weights twice: in `engine` and in `scorer`."""

    def __init__(
        self,
        folder: Path,
        precision: Precision,
        memory_share: float,
        *,
        packs: bool = True,
        gpu_paths: Collection[GpuPath] | None = None,
    ) -> None:
        self.folder = folder
        # The scorer loads first, because it refuses a broken folder with a clearer message.
        self.scorer = TransformersModel(folder, precision, packs=packs, gpu_paths=gpu_paths)
        self.vocabulary = self.scorer.vocabulary
        self.stops = stop_ids(self.vocabulary, self.scorer.model.config.vocab_size)
        with PlainFolder(folder) as plain:
            self.engine = LocalEngine.for_probe(plain, precision, memory_share)

    def count_tokens(self, text: str) -> int:
        return self.scorer.count_tokens(text)

    def bits_per_byte(self, documents: Sequence[str], sequence_length: int) -> float:
        return self.scorer.bits_per_byte(documents, sequence_length)

    def respond(
        self, requests: Sequence[Request], completion_bytes: int, on_done: Callable[[Request], None]
    ) -> list[Response]:
        prompts = [
            encode_together(self.vocabulary, one.prompt, (), one.turns)[0] for one in requests
        ]
        longest = max(map(len, prompts)) + completion_bytes
        check_context(self.folder, longest, "the longest probe prompt with its completion")
        endings = self._decode(prompts, completion_bytes)
        if not any(request.candidates for request in requests):
            for request in requests:
                on_done(request)
            return [Response(end.completion, end.cut_off, ()) for end in endings]
        # With room for one byte, the scorer makes no decoding pass.
        scored = self.scorer.respond(requests, 1, on_done)
        return [
            Response(end.completion, end.cut_off, response.logprobs)
            for end, response in zip(endings, scored, strict=True)
        ]

    def _decode(self, prompts: list[list[int]], limit: int) -> list[Ending]:
        """vLLM pauses at every newline, and `ending` decides: a blank first line goes on."""
        written: list[list[int]] = [[] for _ in prompts]
        endings: dict[int, Ending] = {}
        while active := [row for row in range(len(prompts)) if row not in endings]:
            # A token that does not end the completion is at least one byte long.
            draws = [
                Draw(prompts[row] + written[row], self.stops, limit - len(written[row]))
                for row in active
            ]
            for row, sample in zip(active, self.engine.generate(draws), strict=True):
                written[row] += sample.ids
                if end := ending(self.vocabulary, written[row], limit):
                    endings[row] = end
        return [endings[row] for row in range(len(prompts))]
