"""GRPO's fast path: a group's prompt is computed once, and uniform groups cost no update.

A group is uniform if its rewards are all equal, so that its advantages are zero. This path gives
stock TRL's gradient as long as there is no entropy term, and one update follows each batch of
rollouts. A KL term needs the uniform groups too. The budget still counts every copy of a prompt.
"""

from typing import Any

import numpy as np
import torch
from trl.models import unwrap_model_for_generation

from recovery.compute import ranks
from recovery.inference.sampling import sample
from recovery.packing.layout import as_tensor
from recovery.packing.tree import TokenTree
from recovery.training.models import unwrapped
from recovery.training.run import derive_seed


class SharedRollouts:
    """This mix-in for GRPOTrainer samples all of a rank's rollouts in one token tree."""

    @torch.no_grad()
    def _generate_single_turn(
        self: Any, prompt_ids: list[list[int]], *_: Any, **__: Any
    ) -> tuple[list[list[int]], None, None]:
        # Rollouts are numbered across the ranks, so the number of ranks changes none of them.
        first, limit = ranks.rank() * len(prompt_ids), self.max_completion_length
        rng = np.random.default_rng(derive_seed(self.args.seed, "rollout", self.state.global_step))
        draws = rng.random((first + len(prompt_ids), limit))[first:]  # [rollouts, limit]
        with (
            unwrap_model_for_generation(self.model_wrapped, self.accelerator) as model,
            self.accelerator.autocast(),
        ):
            rollouts = sample(
                unwrapped(model),
                prompt_ids,
                draws,
                self.temperature,
                self.rule.has_ended,
                self.limits,
            )
        return rollouts, None, None


class SharedUpdate:
    """This mix-in for GRPOTrainer scores the rollouts of a pass in one token tree."""

    def _prepare_inputs(self: Any, problems: Any) -> dict[str, torch.Tensor]:
        """Return the rollouts of the next pass. Those of the update are drawn before its first.

        TRL would shuffle them. Here groups stay together, and uniform ones go last and are masked
        out. They keep their rows, since TRL gathers figures that must have one shape on every rank.
        """
        slot = self._step % self.args.steps_per_generation
        if slot == 0:
            self._rollouts = self._generate_and_score_completions(problems)
        size = self.args.per_device_train_batch_size
        has_no_kl_term = self.beta == 0
        is_idle = (self._rollouts["advantages"] == 0) & has_no_kl_term  # [rollouts]
        order = is_idle.int().argsort(stable=True)
        rows = order[slot * size : (slot + 1) * size]
        # A tensor without axes holds a figure of the whole update.
        batch = {name: one[rows] if one.ndim else one for name, one in self._rollouts.items()}
        batch["completion_mask"][is_idle[rows]] = 0
        if not batch["completion_mask"].any():
            # Every rank must take part in every pass, and Adam must step, so two tokens stand in.
            batch["prompt_mask"][0, :-1] = 0
            batch["completion_mask"][0, 0] = 1
        return batch

    def _get_per_token_logps_and_entropies(
        self: Any,
        model: Any,
        ids: torch.Tensor,  # [rollouts, prompt width + completion width]
        mask: torch.Tensor,  # [rollouts, prompt width + completion width]
        completion_width: int,
        **options: Any,
    ) -> tuple[torch.Tensor, torch.Tensor, None]:  # [rollouts, completion width] each
        size = options.get("batch_size") or len(ids)
        logprobs, entropies = [], []
        for some_ids, some_mask in zip(ids.split(size), mask.split(size), strict=True):
            some_logprobs, some_entropies = self._score(
                model, some_ids, some_mask, completion_width
            )
            logprobs.append(some_logprobs)
            entropies.append(some_entropies)
        return torch.cat(logprobs), torch.cat(entropies), None

    def _score(
        self: Any, model: Any, ids: torch.Tensor, mask: torch.Tensor, completion_width: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each completion token's log-probability and entropy, and 0 where it is masked."""
        tree = TokenTree()
        # This lists the node of every completion token, row after row.
        nodes: list[int] = []
        # A node's parent predicts it. A node that several rollouts share stands here once.
        parent_of: dict[int, int] = {}
        is_written = mask[:, -completion_width:].bool()  # [rollouts, completion width]
        is_active = is_written.any(dim=1)  # [rollouts]
        for row, is_real in zip(ids[is_active].cpu(), mask[is_active].bool().cpu(), strict=True):
            path = tree.extend([], row[is_real].tolist())
            prompt_length = int(is_real[:-completion_width].sum())
            nodes += path[prompt_length:]
            parent_of.update(zip(path[prompt_length:], path[prompt_length - 1 : -1], strict=True))
        packing = tree.take_all()
        packing.scored = list(parent_of.values())
        targets = as_tensor([tree.ids[node] for node in parent_of], ids.device)[None]  # [1, scored]
        with self.accelerator.autocast():
            output = model(**packing.inputs(ids.device), shift_labels=targets, fused_lm_head=True)
        place_of = {node: place for place, node in enumerate(parent_of)}
        places = as_tensor([place_of[node] for node in nodes], ids.device)  # [completion tokens]

        def in_rows(scores: torch.Tensor) -> torch.Tensor:
            return scores.new_zeros(is_written.shape).masked_scatter(is_written, scores[0, places])

        return in_rows(output.log_probs), in_rows(output.entropy)
