"""The miniature's base: a tiny Qwen2, pretrained from scratch on generated text and arithmetic."""

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import torch
import transformers

from data_gen.generated_text import prose, worked_problems
from data_gen.languages import load_pack, load_packs
from data_gen.problems import ProblemSettings
from recovery.arms.settings import MINIATURE_CONTEXT, MINIATURE_SEQUENCE, Miniature
from recovery.arms.vocabulary import Vocabulary
from recovery.training.run import derive_seed
from recovery.training.stops import StageFailed

_PROSE_SHARE = 0.15


class _Muon(torch.optim.Optimizer):
    """Momentum, made orthogonal by Newton-Schulz steps (Jordan et al., 2024).

    torch.optim.Muon takes those steps in bf16, which most CPUs emulate slowly.
    """

    def __init__(self, matrices: Sequence[torch.Tensor], lr: float) -> None:
        # Matrices of one shape are updated as one batch.
        shapes = dict.fromkeys(matrix.shape for matrix in matrices)
        groups = [{"params": [m for m in matrices if m.shape == shape]} for shape in shapes]
        super().__init__(groups, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            gradients = torch.stack([matrix.grad for matrix in group["params"]])
            momentum = group.setdefault("momentum", torch.zeros_like(gradients))
            x = gradients.lerp(momentum.lerp_(gradients, 0.05), 0.95)
            rows, columns = x.shape[1:]
            x = (x.mT if rows > columns else x) / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
            for _ in range(5):
                gram = x @ x.mT
                x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
            rate = group["lr"] * max(1, rows / columns) ** 0.5
            for matrix, update in zip(group["params"], x.mT if rows > columns else x, strict=True):
                matrix.sub_(update, alpha=rate)


def train_base(
    settings: Miniature,
    problems: ProblemSettings,
    vocabulary: Vocabulary,
    seed: int,
    out: Path,
    progress: Callable[[int, int], None],
) -> None:
    transformers.set_seed(derive_seed(seed, "base"))
    model = transformers.Qwen2ForCausalLM(base_config(settings, vocabulary))
    matrices = [weight for weight in model.model.layers.parameters() if weight.ndim == 2]
    others = [weight for weight in model.parameters() if all(weight is not m for m in matrices)]
    optimisers = [
        _Muon(matrices, settings.learning_rate),
        torch.optim.AdamW(
            others, settings.learning_rate, betas=(0.9, 0.95), weight_decay=0, fused=True
        ),
    ]
    schedules = [
        transformers.get_wsd_schedule(
            optimiser,
            num_warmup_steps=settings.steps // 50,
            num_decay_steps=settings.steps // 2,
            num_training_steps=settings.steps,
            decay_type="linear",
        )
        for optimiser in optimisers
    ]
    stream = _token_stream(settings, problems, vocabulary, random.Random(f"base/{seed}"))
    for step in range(1, settings.steps + 1):
        pairs = torch.tensor(list(islice(stream, settings.step_tokens)))
        ids, labels = pairs.T.reshape(2, -1, MINIATURE_SEQUENCE)
        loss = model(input_ids=ids, labels=labels, use_cache=False).loss
        if not loss.isfinite():
            raise StageFailed(
                f"the loss is not finite at step {step}. Lower miniature.learning_rate."
            )
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            schedule.step()
        model.zero_grad()
        progress(step * settings.step_tokens, settings.tokens)
    transformers.logging.disable_progress_bar()
    model.save_pretrained(out)
    vocabulary.save(out)


def base_config(settings: Miniature, vocabulary: Vocabulary) -> transformers.Qwen2Config:
    return transformers.Qwen2Config(
        vocab_size=vocabulary.size,
        hidden_size=settings.width,
        intermediate_size=settings.width * 8 // 3,
        num_hidden_layers=settings.layers,
        num_attention_heads=settings.heads,
        num_key_value_heads=settings.heads,
        max_position_embeddings=MINIATURE_CONTEXT,
        tie_word_embeddings=True,
        bos_token_id=vocabulary.eos_id,
        eos_token_id=vocabulary.eos_id,
    )


def _token_stream(
    settings: Miniature, problems: ProblemSettings, vocabulary: Vocabulary, rng: random.Random
) -> Iterator[tuple[int, int]]:
    """Ids with their labels. Questions carry no loss: their random operands would be mere noise."""
    languages = [prose(load_pack(n), rng) for n in (settings.base_language, settings.new_language)]
    sheets = worked_problems(load_packs(problems.formats), problems, rng)
    while True:
        is_prose = rng.random() < _PROSE_SHARE
        for read, learnt in [("", next(rng.choice(languages)))] if is_prose else next(sheets):
            yield from ((token, -100) for token in vocabulary.encode(read))
            yield from ((token, token) for token in vocabulary.encode(learnt))
        yield vocabulary.eos_id, vocabulary.eos_id if is_prose else -100
