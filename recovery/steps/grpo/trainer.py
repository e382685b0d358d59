"""GRPO through TRL's GRPOTrainer.

One update for each batch of rollouts, advantages scaled within the group, the loss averaged over
the step's completion tokens, and by default no KL term.
"""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import torch
from datasets import Dataset
from transformers.integrations.deepspeed import is_deepspeed_zero3_enabled
from trl import GRPOConfig, GRPOTrainer
from trl.models import prepare_deepspeed
from trl.trainer.utils import add_fused_lm_head

from data_gen.examples import Example
from recovery.compute import ranks
from recovery.cures.parts import RolloutUse
from recovery.cures.schedule import encode_example
from recovery.cures.training import Training
from recovery.inference.rollouts import RolloutRule
from recovery.packing.attention import takes_packing
from recovery.steps.grpo.shared_prompts import SharedRollouts, SharedUpdate
from recovery.steps.grpo.vllm_rollouts import VllmRollouts
from recovery.training.loop import Offline, Row, TablesApart, train, trainer_arguments
from recovery.training.models import load_model, load_trainable, unwrapped
from recovery.training.rows import logits_at


@dataclass(frozen=True)
class Replay:
    """Each step's passages, and the share of its loss that their mean has."""

    steps: list[list[list[int]]]
    share: float

    def tokens(self, steps: int) -> int:
        return sum(len(ids) for step in self.steps[:steps] for ids in step)


class _Plain(Offline, TablesApart, GRPOTrainer):
    rule: RolloutRule
    replay: Replay | None = None
    # The most tokens of each rollout that is being drawn.
    limits: list[int]

    def _generate_and_score_completions(self, inputs: Any) -> dict[str, Any]:
        self.limits = [problem["limit"] for problem in inputs]
        self._asked = [problem["asked"] for problem in inputs]
        return super()._generate_and_score_completions(inputs)

    def compute_loss(self, model: Any, inputs: Any, **options: Any) -> torch.Tensor:
        loss = super().compute_loss(model, inputs, **options)
        if not (self.replay and (passages := self.replay.steps[self.state.global_step])):
            return loss
        passes, world = self.args.gradient_accumulation_steps, ranks.world_size()
        own = passages[self._step % passes * world + ranks.rank() :: passes * world]
        # Every rank must take part in every pass.
        rows = own or [[0, 0]]
        # Not by TRL's head, which applies the rollouts' temperature.
        with self.accelerator.autocast():
            places = [range(len(ids) - 1) for ids in rows]
            logits = logits_at(model, unwrapped(self.model), rows, places).float()
        right = torch.tensor([token for ids in rows for token in ids[1:]], device=logits.device)
        summed = torch.nn.functional.cross_entropy(logits, right, reduction="sum") * bool(own)
        # The ranks' gradients are averaged.
        text = summed * world / sum(len(ids) - 1 for ids in passages)
        return (1 - self.replay.share) * loss + self.replay.share * text

    def _tokenize_prompts(self, prompts: list[str]) -> tuple[list[list[int]], None, dict]:
        """The ids that the budget counted, which in a chat are not those of the plain prompt."""
        return self._asked, None, {}

    def _generate_single_turn(self, *arguments: Any, **options: Any) -> tuple[Any, Any, Any]:
        """`generate` knows one limit and only stop ids, so it writes on, and the rest is cut."""
        self.eos_token_ids = self.rule.sure_stops
        written, _, _ = super()._generate_single_turn(*arguments, **options)
        # TRL counts a rollout as truncated unless it ends with one of these.
        self.eos_token_ids = self.rule.line_stops
        return self.cut(written), None, None

    def _get_per_token_logps_and_entropies(
        self, model: Any, ids: Any, mask: Any, width: int, **options: Any
    ) -> tuple[Any, Any, Any]:
        """TRL pads on the left and passes no positions, so the padding is moved to the right.

        A model with learnt positions, such as GPT-2, would otherwise score another text than it
        wrote.
        """
        padding, length = mask.argmax(dim=1, keepdim=True), ids.shape[1]
        most, columns = int(padding.max()), torch.arange(length, device=ids.device)
        ids, mask = (one.gather(1, (columns + padding) % length) for one in (ids, mask))
        *scores, balance = super()._get_per_token_logps_and_entropies(
            model, ids, mask, width + most, **options
        )
        written = columns[:width] + most - padding
        logprobs, entropies = (one if one is None else one.gather(1, written) for one in scores)
        return logprobs, entropies, balance

    def cut(self, written: list[list[int]]) -> list[list[int]]:
        pairs = zip(written, self.limits, strict=True)
        return [ids[: self.rule.length(ids, limit)] for ids, limit in pairs]


class _Shared(SharedRollouts, SharedUpdate, _Plain):
    pass


class _PlainOnVllm(VllmRollouts, _Plain):
    pass


class _SharedOnVllm(VllmRollouts, SharedUpdate, _Plain):
    pass


_TRAINERS = {
    ("transformers", False): _Plain,
    ("transformers", True): _Shared,
    ("vllm", False): _PlainOnVllm,
    ("vllm", True): _SharedOnVllm,
}


@dataclass(frozen=True)
class _Rewards:
    """The step's reward as TRL calls it: for a batch, with the data set's columns by name."""

    use: RolloutUse
    rule: RolloutRule
    examples: list[Example]
    __name__ = "reward"

    def __call__(
        self, completion_ids: list[list[int]], example: list[int], **_: Any
    ) -> list[float]:
        return [
            self.use.earned(self.examples[number], self.rule.rollout(ids))
            for ids, number in zip(completion_ids, example, strict=True)
        ]


def train_grpo(trainer: Any, training: Training) -> dict[str, Any]:
    run, cost = training.run, training.cost
    with trainer.serving(run, cost.longest_row) if run.engine == "vllm" else nullcontext():
        rows = train(trainer, run, partial(_measure, trainer.replay), cost.tokens)
    facts = {"tokens": rows[-1]["tokens"], "mixed_groups": fmean(r["mixed_groups"] for r in rows)}
    # The reference reads every rollout.
    return facts | ({"teacher_tokens": trainer.state.num_input_tokens_seen} if trainer.beta else {})


def make_trainer(
    training: Training, use: RolloutUse, *, kl_weight: float = 0, replay_share: float = 0
) -> Any:
    run, schedule, cost = training.run, training.schedule, training.cost
    vocabulary, temperature = training.vocabulary, use.temperature
    assert schedule.rollouts
    model, size = load_trainable(run, "grpo"), schedule.rollouts.group_size
    shares_prompts = takes_packing(model)
    # With LoRA, TRL switches the adapter off instead.
    reference = None
    if kl_weight and not run.lora:
        reference = load_model(run.model, packs=shares_prompts, gpu_paths=run.compute.gpu_paths)
    micro_batch, accumulation = _share_out(training, size, shares_prompts)
    rule = RolloutRule(vocabulary, model.config.vocab_size)
    # TRL stops at the ids that are registered here. A new config also drops the checkpoint's own
    # sampling preferences.
    plain = unwrapped(model)
    plain.generation_config = type(plain.generation_config)(eos_token_id=rule.sure_stops)
    config = GRPOConfig(
        **trainer_arguments(run, len(schedule.steps)),
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=accumulation,
        steps_per_generation=accumulation,
        num_generations=size,
        num_iterations=1,
        shuffle_dataset=False,
        max_completion_length=cost.completion_limit,
        temperature=temperature,
        top_p=1.0,
        top_k=0,
        beta=0.0,
        loss_type="dapo",
        scale_rewards="group",
        mask_truncated_completions=False,
        disable_dropout=True,
        pad_to_multiple_of=None,
        # One loss on both engines. The correction would weight rollouts by vLLM's rounding and drop
        # some, more so for the arm with longer answers.
        vllm_importance_sampling_correction=False,
    )
    problems = []
    for number, example in enumerate(schedule.examples):
        asked, answer = encode_example(example, vocabulary)
        limit = cost.limit(len(answer))
        problems.append(
            {"prompt": example.prompt, "asked": asked, "example": number, "limit": limit}
        )
    trainer = _TRAINERS[run.engine, shares_prompts](
        model=model,
        args=config,
        reward_funcs=_Rewards(use, rule, schedule.examples),
        train_dataset=Dataset.from_list(problems),
        processing_class=vocabulary.for_transformers(),
    )
    trainer.rule, trainer.eos_token_ids = rule, rule.line_stops
    if replay_share:
        trainer.replay = Replay(training.passages, replay_share)
    trainer.table_options = run.table_options(size * cost.answer_tokens)
    # Set only now, since TRL would load a reference without our guards or the fast path.
    trainer.beta = kl_weight
    if reference:
        add_fused_lm_head(reference, temperature, outputs=("log_probs", "entropy"))
        reference.requires_grad_(False).to(trainer.args.device)
        # Under ZeRO-3, TRL's head takes every model to be sharded.
        is_sharded = is_deepspeed_zero3_enabled()
        trainer.ref_model = (
            prepare_deepspeed(reference, trainer.accelerator) if is_sharded else reference
        )
    return trainer


def _measure(replay: Replay | None, state: Any, logs: dict[str, Any]) -> Row:
    return {
        # TRL counts each rollout's prompt and completion, sums over ranks and keeps it on resume.
        "tokens": state.num_input_tokens_seen + (replay.tokens(state.global_step) if replay else 0),
        "reward": logs["reward"],
        "mixed_groups": 1 - logs["frac_reward_zero_std"],
        **{key: logs[key] for key in ("engine_gap", "kl") if key in logs},
    }


def _share_out(training: Training, group_size: int, shares_prompts: bool) -> tuple[int, int]:
    """The rollouts in a micro-batch, and the micro-batches in a rank's part of a step."""
    run, cost = training.run, training.cost
    rollouts = len(training.schedule.steps[0]) * group_size // ranks.world_size()

    def tokens(size: int) -> int:
        # A micro-batch of shared prompts can begin and end within a group.
        groups = min(size, math.ceil((size - 1) / group_size) + 1)
        prompts = groups if shares_prompts else size
        return prompts * cost.longest_prompt + size * cost.completion_limit

    sizes = (size for size in range(1, rollouts + 1) if rollouts % size == 0)
    micro_batch = max((s for s in sizes if tokens(s) <= run.compute.micro_batch_tokens), default=1)
    return micro_batch, rollouts // micro_batch
