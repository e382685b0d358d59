"""GRPO (arXiv 2402.03300) through TRL's GRPOTrainer.

As published, advantages are scaled within their group. Unlike there, one update follows each batch
of rollouts, so nothing is ever clipped. The loss is the mean over the update's completion tokens,
as in DAPO, and by default has no KL term. Unlike in stock TRL, each rollout has a limit of its own
and ends as a completion of the probe does, and some text may be replayed beside the rollouts.
"""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any, TypedDict

import torch
from datasets import Dataset
from transformers.integrations.deepspeed import is_deepspeed_zero3_enabled
from trl import GRPOConfig, GRPOTrainer
from trl.models import prepare_deepspeed
from trl.trainer.utils import add_fused_lm_head

from data_gen.examples import Example
from recovery.compute import ranks
from recovery.cures.parts import RolloutUse
from recovery.cures.schedule import Cost, encode_example
from recovery.cures.training import Training
from recovery.inference.rollouts import RolloutRule
from recovery.packing.attention import takes_packing
from recovery.steps.grpo.shared_prompts import SharedRollouts, SharedUpdate
from recovery.steps.grpo.vllm_rollouts import VllmRollouts
from recovery.training.loop import OfflineMixin, TableOptionsMixin, train, trainer_arguments
from recovery.training.models import load_model, load_trainable, unwrapped
from recovery.training.rows import STAND_IN, TokenRow, logits_at, predicted_tokens
from recovery.training.run import Metrics


class _Problem(TypedDict):
    """This is a row of the trainer's data set."""

    # TRL needs the text, but the model reads `asked`: the ids that the budget counted, which in a
    # chat are not those of the plain text.
    prompt: str
    asked: list[int]
    # This is the example's place in the schedule.
    example: int
    # A rollout has at most so many tokens.
    limit: int


@dataclass(frozen=True)
class _Replay:
    """It has the rows of each update's passages, and the share of the loss that their mean gets."""

    passages: list[list[TokenRow]]  # [updates, rows]
    share: float

    def tokens(self, updates: int) -> int:
        """Count the tokens of the first so many updates."""
        return sum(len(row.ids) for rows in self.passages[:updates] for row in rows)


class _PlainTrainer(OfflineMixin, TableOptionsMixin, GRPOTrainer):
    rule: RolloutRule
    replay: _Replay | None = None
    # These are the most tokens of each rollout that is being drawn.
    limits: list[int]

    def _generate_and_score_completions(self, inputs: list[_Problem]) -> dict[str, Any]:
        # TRL hands only the prompts on to the methods that need these.
        self.limits = [problem["limit"] for problem in inputs]
        self._asked = [problem["asked"] for problem in inputs]
        return super()._generate_and_score_completions(inputs)

    def _tokenize_prompts(self, prompts: list[str]) -> tuple[list[list[int]], None, dict]:
        return self._asked, None, {}

    def _generate_single_turn(self, *arguments: Any, **options: Any) -> tuple[Any, Any, Any]:
        """`generate` knows one limit and only stop ids, so it writes on, and the rest is cut."""
        self.eos_token_ids = self.rule.sure_stops
        written, _, _ = super()._generate_single_turn(*arguments, **options)
        # TRL counts a rollout as truncated unless it ends with one of these.
        self.eos_token_ids = self.rule.line_stops
        return self.cut(written), None, None

    def cut(self, written: list[list[int]]) -> list[list[int]]:
        """Drop what an engine wrote past the end of each rollout."""
        pairs = zip(written, self.limits, strict=True)
        return [ids[: self.rule.length(ids, limit)] for ids, limit in pairs]

    def _get_per_token_logps_and_entropies(
        self,
        model: Any,
        ids: torch.Tensor,  # [rollouts, prompt width + completion width]
        mask: torch.Tensor,  # [rollouts, prompt width + completion width]
        completion_width: int,
        **options: Any,
    ) -> tuple[Any, Any, Any]:  # [rollouts, completion width] each, and the experts' own loss
        """TRL pads on the left and passes no positions, so the padding is moved to the right.

        A model with learnt positions, such as GPT-2, would otherwise score another text than it
        wrote.
        """
        padding = mask.argmax(dim=1, keepdim=True)  # [rollouts, 1]
        most_padding, length = int(padding.max()), ids.shape[1]
        columns = torch.arange(length, device=ids.device)
        shifted = (columns + padding) % length  # [rollouts, length]
        # Each completion has moved left by its row's padding, so that many more columns are scored.
        logprobs, entropies, balance = super()._get_per_token_logps_and_entropies(
            model,
            ids.gather(1, shifted),
            mask.gather(1, shifted),
            completion_width + most_padding,
            **options,
        )
        written = columns[:completion_width] + most_padding - padding
        if entropies is not None:
            entropies = entropies.gather(1, written)
        return logprobs.gather(1, written), entropies, balance

    def compute_loss(self, model: Any, inputs: Any, **options: Any) -> torch.Tensor:
        loss = super().compute_loss(model, inputs, **options)
        if not (self.replay and (passages := self.replay.passages[self.state.global_step])):
            return loss
        text_loss = self._text_loss(model, passages)
        return (1 - self.replay.share) * loss + self.replay.share * text_loss

    def _text_loss(self, model: Any, passages: list[TokenRow]) -> torch.Tensor:
        """Return this pass's part of the mean loss on the update's passages."""
        passes, processes = self.args.gradient_accumulation_steps, ranks.world_size()
        # The passages are dealt in turn to every pass of every rank.
        slot = (self._step % passes) * processes + ranks.rank()
        own = passages[slot :: passes * processes]
        rows = own or [STAND_IN]
        # TRL's head would apply the rollouts' temperature, so the model's own is used.
        with self.accelerator.autocast():
            ids, places = [row.ids for row in rows], [row.places for row in rows]
            logits = logits_at(model, unwrapped(self.model), ids, places).float()
        targets = [token for row in rows for token in row.predicted]
        summed = torch.nn.functional.cross_entropy(
            logits, torch.tensor(targets, device=logits.device), reduction="sum"
        )
        if not own:
            return summed * 0
        # The ranks' gradients will be averaged, and their sum is wanted.
        return summed * processes / predicted_tokens(passages)


class _SharedTrainer(SharedRollouts, SharedUpdate, _PlainTrainer):
    pass


class _PlainVllmTrainer(VllmRollouts, _PlainTrainer):
    pass


class _SharedVllmTrainer(VllmRollouts, SharedUpdate, _PlainTrainer):
    pass


@dataclass(frozen=True)
class _Rewards:
    """TRL calls this for a batch's rewards, and gives it the data set's columns by name."""

    use: RolloutUse
    rule: RolloutRule
    examples: list[Example]
    # TRL logs a reward under its function's name.
    __name__ = "reward"

    def __call__(
        self, completion_ids: list[list[int]], example: list[int], **_: Any
    ) -> list[float]:
        return [
            self.use.earned(self.examples[number], self.rule.rollout(ids))
            for ids, number in zip(completion_ids, example, strict=True)
        ]


def make_trainer(
    training: Training, use: RolloutUse, *, kl_weight: float = 0, replay_share: float = 0
) -> Any:
    """Load the arm, and return a trainer for `train_grpo` that samples and rewards as `use` says.

    `kl_weight` is that of a KL term towards the model as it starts. `replay_share` is the share of
    the loss that goes to the schedule's passages.
    """
    run, schedule = training.run, training.schedule
    assert schedule.rollouts
    group_size = schedule.rollouts.group_size
    model = load_trainable(run, "grpo")
    shares_prompts = takes_packing(model)
    # With LoRA no reference is needed, since TRL switches the adapter off instead.
    reference = None
    if kl_weight and not run.lora:
        reference = load_model(run.model, packs=shares_prompts, gpu_paths=run.compute.gpu_paths)
    rule = RolloutRule(training.vocabulary, model.config.vocab_size)
    # TRL stops at the ids that are registered here. A new config also drops the checkpoint's own
    # sampling preferences.
    plain = unwrapped(model)
    plain.generation_config = type(plain.generation_config)(eos_token_id=rule.sure_stops)
    if run.engine == "vllm":
        trainer_class: Any = _SharedVllmTrainer if shares_prompts else _PlainVllmTrainer
    else:
        trainer_class = _SharedTrainer if shares_prompts else _PlainTrainer
    trainer = trainer_class(
        model=model,
        args=_config(training, group_size, use.temperature, shares_prompts=shares_prompts),
        reward_funcs=_Rewards(use, rule, schedule.examples),
        train_dataset=Dataset.from_list(_problems(training)),
        processing_class=training.vocabulary.for_transformers(),
    )
    trainer.rule, trainer.eos_token_ids = rule, rule.line_stops
    trainer.room = run.compute.micro_batch_tokens
    if replay_share:
        trainer.replay = _Replay(training.text_rows, replay_share)
    trainer.table_options = run.table_options(group_size * training.cost.answer_tokens)
    # It is set only now, since TRL would load a reference without our guards or the fast path.
    trainer.beta = kl_weight
    if reference:
        _set_reference(trainer, reference, use.temperature)
    return trainer


def _config(
    training: Training, group_size: int, temperature: float, *, shares_prompts: bool
) -> GRPOConfig:
    run, updates = training.run, training.schedule.steps
    rollouts = len(updates[0]) * group_size // ranks.world_size()
    at_once = rollouts_a_pass(
        rollouts, training.cost, run.compute.micro_batch_tokens, shares_prompts=shares_prompts
    )
    passes = rollouts // at_once
    return GRPOConfig(
        **trainer_arguments(run, len(updates)),
        per_device_train_batch_size=at_once,
        gradient_accumulation_steps=passes,
        steps_per_generation=passes,
        num_generations=group_size,
        num_iterations=1,
        shuffle_dataset=False,
        max_completion_length=training.cost.completion_limit,
        temperature=temperature,
        top_p=1.0,
        top_k=0,
        beta=0.0,
        loss_type="dapo",
        scale_rewards="group",
        mask_truncated_completions=False,
        disable_dropout=True,
        pad_to_multiple_of=None,
        # Both engines get one loss. The correction would weight rollouts by vLLM's rounding and
        # drop some, more so for the arm with longer answers.
        vllm_importance_sampling_correction=False,
    )


def rollouts_a_pass(rollouts: int, cost: Cost, room: int, *, shares_prompts: bool) -> int:
    """Return the largest divisor of a rank's `rollouts` whose pass surely fits in `room` tokens."""
    assert cost.rollouts
    group_size = cost.rollouts.group_size

    def most_tokens(size: int) -> int:
        # A pass can begin and end within a group.
        groups = min(size, math.ceil((size - 1) / group_size) + 1)
        prompts = groups if shares_prompts else size
        return prompts * cost.longest_prompt + size * cost.completion_limit

    divisors = (size for size in range(1, rollouts + 1) if rollouts % size == 0)
    return max((size for size in divisors if most_tokens(size) <= room), default=1)


def _problems(training: Training) -> list[_Problem]:
    problems = []
    for number, example in enumerate(training.schedule.examples):
        asked, answer = encode_example(example, training.vocabulary)
        limit = training.cost.limit(len(answer))
        problems.append(_Problem(prompt=example.prompt, asked=asked, example=number, limit=limit))
    return problems


def _set_reference(trainer: Any, reference: Any, temperature: float) -> None:
    add_fused_lm_head(reference, temperature, outputs=("log_probs", "entropy"))
    reference.requires_grad_(False).to(trainer.args.device)
    # Under ZeRO-3, TRL's head takes every model to be sharded.
    if is_deepspeed_zero3_enabled():
        reference = prepare_deepspeed(reference, trainer.accelerator)
    trainer.ref_model = reference


def train_grpo(trainer: Any, training: Training) -> dict[str, Any]:
    """Run a trainer of `make_trainer`'s, save the model, and return its facts for training.json."""
    run, cost = training.run, training.cost
    engine = trainer.serving(run, cost.longest_row) if run.engine == "vllm" else nullcontext()
    with engine:
        metrics = train(trainer, run, partial(_measure, trainer.replay), cost.tokens)
    facts = {
        "tokens": metrics[-1]["tokens"],
        "mixed_groups": fmean(update["mixed_groups"] for update in metrics),
    }
    if trainer.beta:
        # The reference reads every rollout.
        facts["teacher_tokens"] = trainer.state.num_input_tokens_seen
    return facts


def _measure(replay: _Replay | None, state: Any, logs: dict[str, Any]) -> Metrics:
    replayed = replay.tokens(state.global_step) if replay else 0
    return {
        # TRL counts each rollout's prompt and completion, sums over ranks and keeps it on resume.
        "tokens": state.num_input_tokens_seen + replayed,
        "reward": logs["reward"],
        "mixed_groups": 1 - logs["frac_reward_zero_std"],
        **{key: logs[key] for key in ("engine_gap", "kl") if key in logs},
    }
