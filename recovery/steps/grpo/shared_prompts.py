"""GRPO's fast path: a group's prompt is computed once, and uniform groups cost no update.

It gives stock TRL's gradient as long as there is no entropy term, and one update follows each batch
of rollouts. A KL term needs the uniform groups too. The budget still counts every copy of a prompt.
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
    """A mix-in for GRPOTrainer."""

    @torch.no_grad()
    def _generate_single_turn(
        self: Any, prompt_ids: list[list[int]], *_: Any, **__: Any
    ) -> tuple[list[list[int]], None, None]:
        # Numbered across ranks, so their count changes no rollout.
        first, limit = ranks.rank() * len(prompt_ids), self.max_completion_length
        rng = np.random.default_rng(derive_seed(self.args.seed, "rollout", self.state.global_step))
        draws = rng.random((first + len(prompt_ids), limit))[first:]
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
    """A mix-in for GRPOTrainer."""

    def _prepare_inputs(self: Any, problems: Any) -> dict[str, Any]:
        """TRL shuffles the rollouts. Here groups stay together, and uniform ones are masked out.

        They keep their rows, since TRL gathers figures that must have one shape on every rank.
        """
        slot = self._step % self.args.steps_per_generation
        if slot == 0:
            self._rollouts = self._generate_and_score_completions(problems)
        size = self.args.per_device_train_batch_size
        is_idle = (self._rollouts["advantages"] == 0) & (self.beta == 0)
        order = is_idle.int().argsort(stable=True)
        rows = order[slot * size : (slot + 1) * size]
        batch = {name: one[rows] if one.ndim else one for name, one in self._rollouts.items()}
        batch["completion_mask"][is_idle[rows]] = 0
        if not batch["completion_mask"].any():
            # Every rank must take part in every pass, and Adam must step, so two tokens stand in.
            batch["prompt_mask"][0, :-1], batch["completion_mask"][0, 0] = 0, 1
        return batch

    def _get_per_token_logps_and_entropies(
        self: Any, model: Any, ids: torch.Tensor, mask: torch.Tensor, width: int, **options: Any
    ) -> tuple[torch.Tensor, torch.Tensor, None]:
        size = options.get("batch_size") or len(ids)
        batches = zip(ids.split(size), mask.split(size), strict=True)
        logprobs, entropies = zip(
            *(self._score(model, *one, width) for one in batches), strict=True
        )
        return torch.cat(logprobs), torch.cat(entropies), None

    def _score(
        self: Any, model: Any, ids: torch.Tensor, mask: torch.Tensor, width: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        tree = TokenTree()
        # Each completion token's node, and the node before it. Equal beginnings are scored once.
        parents: dict[int, int] = {}
        nodes: list[int] = []
        is_written = mask[:, -width:].bool()
        counts = is_written.any(dim=1)
        for row, keep in zip(ids[counts].cpu(), mask[counts].bool().cpu(), strict=True):
            path = tree.extend([], row[keep].tolist())
            start = int(keep[:-width].sum())
            nodes += path[start:]
            parents.update(zip(path[start:], path[start - 1 :], strict=False))
        packing = tree.take_all()
        packing.scored = list(parents.values())
        targets = as_tensor([tree.ids[node] for node in parents], ids.device)[None]
        with self.accelerator.autocast():
            out = model(**packing.inputs(ids.device), shift_labels=targets, fused_lm_head=True)
        order = {node: place for place, node in enumerate(parents)}
        places = as_tensor([order[node] for node in nodes], ids.device)
        logprobs, entropies = (
            values.new_zeros(is_written.shape).masked_scatter(is_written, values[0, places])
            for values in (out.log_probs, out.entropy)
        )
        return logprobs, entropies
