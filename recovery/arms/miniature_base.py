"""The miniature's base: a tiny Qwen2, pretrained from scratch on generated text and arithmetic."""

import random
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import torch
import transformers

from data_gen.base.errors import StageFailed
from data_gen.generated_text import prose, worked_problems
from data_gen.languages import load_pack, load_packs
from data_gen.problems import ProblemSettings
from recovery.arms.settings import MINIATURE_SEQUENCE, Miniature
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.muon import FromScratch
from recovery.training.run import derive_seed

_PROSE_SHARE = 0.15
# transformers computes no loss for this label.
_NO_LOSS = -100


def train_base(
    settings: Miniature,
    problems: ProblemSettings,
    vocabulary: Vocabulary,
    seed: int,
    out: Path,
    progress: Callable[[int, int], None],
) -> None:
    """Train the base and save it in `out`. `progress` takes the tokens done and those in all."""
    transformers.set_seed(derive_seed(seed, "base"))
    model = transformers.Qwen2ForCausalLM(_config(settings, vocabulary))
    optimiser = FromScratch(model, model.model.layers, settings.learning_rate, settings.steps)
    stream = _token_stream(settings, problems, vocabulary, random.Random(f"base/{seed}"))
    for update in range(1, settings.steps + 1):
        pairs = torch.tensor(list(islice(stream, settings.step_tokens)))  # [tokens, 2]
        ids, labels = pairs.T.reshape(2, -1, MINIATURE_SEQUENCE)  # each [rows, sequence]
        loss = model(input_ids=ids, labels=labels, use_cache=False).loss
        if not loss.isfinite():
            raise StageFailed(
                f"the loss is not finite at step {update}. Lower miniature.learning_rate."
            )
        loss.backward()
        optimiser.step()
        progress(update * settings.step_tokens, settings.tokens)
    transformers.logging.disable_progress_bar()
    model.save_pretrained(out)
    vocabulary.save(out)


def _config(settings: Miniature, vocabulary: Vocabulary) -> transformers.Qwen2Config:
    ids = {"bos_token_id": vocabulary.eos_id, "eos_token_id": vocabulary.eos_id}
    return transformers.AutoConfig.for_model(
        **settings.architecture | ids | {"vocab_size": vocabulary.size}
    )


def _token_stream(
    settings: Miniature, problems: ProblemSettings, vocabulary: Vocabulary, rng: random.Random
) -> Iterator[tuple[int, int]]:
    """Yield ids with their labels. Questions carry no loss, since their operands are noise."""
    languages = [prose(load_pack(n), rng) for n in (settings.base_language, settings.new_language)]
    sheets = worked_problems(load_packs(problems.formats), problems, rng)
    while True:
        is_prose = rng.random() < _PROSE_SHARE
        parts = [("", next(rng.choice(languages)))] if is_prose else next(sheets)
        for read, learnt in parts:
            yield from ((token, _NO_LOSS) for token in vocabulary.encode(read))
            yield from ((token, token) for token in vocabulary.encode(learnt))
        yield vocabulary.eos_id, vocabulary.eos_id if is_prose else _NO_LOSS
