"""vLLM inside this process, on this process's device."""

import gc
import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import torch

from data_gen.base.errors import StageFailed
from recovery.compute import ranks
from recovery.compute.devices import on_gpu
from recovery.inference.draws import DTYPE_NAMES, LOGPROBS_MODE, Draw, Sample
from recovery.training.settings import Precision

_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    # Its warnings are kept, since one of them says that some weights were not loaded.
    "VLLM_LOGGING_LEVEL": "WARNING",
    # Standard output carries our results.
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
}

_said: set[str] = set()


def _is_new(record: logging.LogRecord) -> bool:
    """Let each of vLLM's warnings through once, since most would come again at every update."""
    is_new = record.levelno != logging.WARNING or record.getMessage() not in _said
    _said.add(record.getMessage())
    return is_new


class LocalEngine:
    """It takes `memory_share` of the device's memory, and hands its `options` to `vllm.LLM`."""

    def __init__(
        self, folder: Path, precision: Precision, memory_share: float, **options: Any
    ) -> None:
        for name, value in _ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        # In one process the batches do not depend on timing, and weights pass without a copy.
        os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
        from vllm import LLM

        for handler in logging.getLogger("vllm").handlers:
            handler.addFilter(_is_new)
        # An earlier engine that is collected later would take the new one's process groups along.
        gc.collect()

        try:
            self.llm = LLM(
                model=str(folder),
                dtype=DTYPE_NAMES[precision],
                skip_tokenizer_init=True,
                trust_remote_code=False,
                generation_config="vllm",
                logprobs_mode=LOGPROBS_MODE,
                gpu_memory_utilization=memory_share,
                enable_prefix_caching=True,
                use_tqdm_on_load=False,
                # Completions are a few tokens long, too short to repay compiling the model.
                enforce_eager=True,
                distributed_executor_backend=(
                    "external_launcher" if ranks.world_size() > 1 else "uni"
                ),
                **options,
            )
        except (ValueError, RuntimeError) as error:
            raise _failure(f"could not start on {folder}", error) from error

    @classmethod
    def for_probe(cls, folder: Path, precision: Precision, memory_share: float) -> Self:
        """Start with the folder's weights, and with as much of its context as fits in memory."""
        return cls(folder, precision, memory_share, max_model_len=-1)

    @classmethod
    def for_rollouts(
        cls, folder: Path, precision: Precision, memory_share: float, longest_row: int
    ) -> Self:
        """Start with random weights, so that one that never arrives shows in the first rollouts."""
        return cls(
            folder,
            precision,
            memory_share,
            load_format="dummy",
            max_model_len=longest_row,
            # A prompt read in parts rewinds its seeded generator, which a CPU's cannot do.
            enable_chunked_prefill=False,
        )

    def generate(self, draws: Sequence[Draw]) -> list[Sample]:
        from vllm import SamplingParams

        needed = max(len(draw.prompt) + draw.most_tokens for draw in draws)
        context = self.llm.llm_engine.model_config.max_model_len
        if needed > context:
            # vLLM would end the completion early and say nothing.
            raise StageFailed(
                f"a prompt with its completion takes {needed:,} tokens, but vLLM has room for "
                f"{context:,}. Raise compute.vllm_memory_share."
            )
        try:
            outputs = self.llm.generate(
                [{"prompt_token_ids": list(draw.prompt)} for draw in draws],
                [SamplingParams(**draw.parameters(), detokenize=False) for draw in draws],
                use_tqdm=False,
            )
        except RuntimeError as error:
            raise _failure("could not generate", error) from error
        return [_sample(output.outputs[0]) for output in outputs]

    def load_weights(self, weights: Iterable[tuple[str, torch.Tensor]]) -> None:
        """Replace the engine's weights by name, and drop what it has cached under the old ones."""
        self.llm.collective_rpc("reload_weights", kwargs={"weights_iterator": weights})
        if not on_gpu():
            self.llm.apply_model(_repack_head)
        if not self.llm.reset_prefix_cache():
            raise StageFailed("vLLM kept prompts cached under the old weights. Run again.")


def _sample(completion: Any) -> Sample:
    """At each place, vLLM gives the log-probabilities of some tokens by their ids."""
    places = zip(completion.token_ids, completion.logprobs, strict=True)
    return Sample(list(completion.token_ids), [known[token].logprob for token, known in places])


def _repack_head(model: Any) -> None:
    """The CPU build multiplies by a packed copy of a tied head, which a reload leaves as it was."""
    if model.config.tie_word_embeddings:
        model.lm_head.quant_method.process_weights_after_loading(model.lm_head)


def _failure(what: str, error: Exception) -> StageFailed:
    return StageFailed(
        f"vLLM {what}: {error}\nIf memory is the cause, change compute.vllm_memory_share. "
        "The engine transformers needs no vLLM."
    )
