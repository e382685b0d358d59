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

    # A pass has room for so many tokens.
    room: int

    def _prepare_inputs(self: Any, problems: Any) -> dict[str, torch.Tensor]:
        """Return the rollouts of the next pass. Those of the update are drawn before its first.

        TRL would shuffle them. Here groups stay together, and uniform ones go last and are masked
        out. They keep their rows, since TRL gathers figures that must have one shape on every rank.
        """
        slot = self._step % self.args.steps_per_generation
        if slot == 0:
            self._rollouts = self._generate_and_score_completions(problems)
            has_no_kl_term = self.beta == 0
            self._is_idle = (self._rollouts["advantages"] == 0) & has_no_kl_term  # [rollouts]
            self._passes = self._deal(self._is_idle.int().argsort(stable=True))
        if slot >= len(self._passes):
            return {}
        rows = self._passes[slot]
        # A tensor without axes holds a figure of the whole update.
        batch = {name: one[rows] if one.ndim else one for name, one in self._rollouts.items()}
        batch["completion_mask"][self._is_idle[rows]] = 0
        if not batch["completion_mask"].any():
            # Every rank must take part in every pass, so one prediction stands in.
            batch["prompt_mask"][0, :-1] = 0
            batch["completion_mask"][0, 0] = 1
        return batch

    def _deal(self: Any, order: torch.Tensor) -> list[torch.Tensor]:
        """Return the rollouts of each pass.

        Even a pass of two tokens writes a gradient for every weight. So a process that waits for no
        other fills each pass as far as its rollouts' real lengths allow, and leaves out idle ones.
        """
        size = self.args.per_device_train_batch_size
        # With a KL term no pass is idle, and TRL logs it as a mean over passes of equal size.
        if ranks.world_size() > 1 or self.is_deepspeed_enabled or self.beta:
            return list(order.split(size))
        own = self._rollouts
        ids = torch.cat([own["prompt_ids"], own["completion_ids"]], 1).cpu()
        is_real = torch.cat([own["prompt_mask"], own["completion_mask"]], 1).bool().cpu()
        passes: list[list[int]] = []
        tree = TokenTree()
        for row in order[~self._is_idle[order]].tolist():
            tokens = ids[row, is_real[row]].tolist()
            tree.extend([], tokens)
            if not passes or (len(tree) > self.room and len(passes[-1]) >= size):
                passes.append([])
                tree = TokenTree()
                tree.extend([], tokens)
            passes[-1].append(row)
        return [as_tensor(rows, order.device) for rows in passes]

    def _compute_loss(self: Any, model: Any, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        if inputs:
            return super()._compute_loss(model, inputs)  # type: ignore[misc]
        # Adam's momentum moves the weights even in an update without a gradient.
        for weight in model.parameters():
            if weight.requires_grad and weight.grad is None:
                weight.grad = torch.zeros_like(weight)
        return torch.zeros((), device=self.args.device, requires_grad=True)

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
        # A prediction is a node and the token after it. One that rollouts share has one place.
        place_of: dict[tuple[int, int], int] = {}
        # This lists the place of every completion token, row after row.
        listed: list[int] = []
        is_written = mask[:, -completion_width:].bool()  # [rollouts, completion width]
        is_active = is_written.any(dim=1)  # [rollouts]
        for row, is_real in zip(ids[is_active].cpu(), mask[is_active].bool().cpu(), strict=True):
            tokens, prompt_length = row[is_real].tolist(), int(is_real[:-completion_width].sum())
            # A rollout's last token predicts nothing, so it needs no node.
            path = tree.extend([], tokens[:-1])
            for prediction in zip(path[prompt_length - 1 :], tokens[prompt_length:], strict=True):
                listed.append(place_of.setdefault(prediction, len(place_of)))
        packing = tree.take_all()
        packing.scored = [node for node, _ in place_of]
        targets = as_tensor([token for _, token in place_of], ids.device)[None]  # [1, scored]
        with self.accelerator.autocast():
            output = model(**packing.inputs(ids.device), shift_labels=targets, fused_lm_head=True)
        places = as_tensor(listed, ids.device)  # [completion tokens]

        def in_rows(scores: torch.Tensor) -> torch.Tensor:
            return scores.new_zeros(is_written.shape).masked_scatter(is_written, scores[0, places])

        return in_rows(output.log_probs), in_rows(output.entropy)
