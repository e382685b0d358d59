"""The optimisers of small models that are trained from scratch."""

from collections.abc import Sequence

import torch
import transformers

from recovery.training.run import ADAM_BETAS

_MOMENTUM = 0.95
# Each round maps a singular value s to a s + b s³ + c s⁵, which drives all of them towards one.
_ROUNDS = 5
_A, _B, _C = 3.4445, -4.775, 2.0315


class Muon(torch.optim.Optimizer):
    """It follows Nesterov momentum, made orthogonal by Newton-Schulz rounds (Jordan et al., 2024).

    torch.optim.Muon computes those rounds in bf16, which most CPUs emulate slowly.
    """

    def __init__(
        self, matrices: Sequence[torch.Tensor], lr: float, weight_decay: float = 0
    ) -> None:
        # Matrices of one shape are updated as one batch.
        shapes = dict.fromkeys(matrix.shape for matrix in matrices)
        groups = [{"params": [m for m in matrices if m.shape == shape]} for shape in shapes]
        super().__init__(groups, {"lr": lr})
        self.weight_decay = weight_decay

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices = group["params"]
            gradients = torch.stack([one.grad for one in matrices])  # [matrices, rows, columns]
            momentum = group.setdefault("momentum", torch.zeros_like(gradients))
            momentum.lerp_(gradients, 1 - _MOMENTUM)
            changes = _orthogonal(gradients.lerp(momentum, _MOMENTUM))
            rows, columns = gradients.shape[1:]
            rate = group["lr"] * max(1, rows / columns) ** 0.5
            for matrix, change in zip(matrices, changes, strict=True):
                matrix.mul_(1 - group["lr"] * self.weight_decay).sub_(change, alpha=rate)


def _orthogonal(matrices: torch.Tensor) -> torch.Tensor:  # [matrices, rows, columns]
    """Return the matrices with all of their singular values brought near one."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    wide = matrices.mT if is_tall else matrices  # [matrices, shorter side, longer side]
    wide = wide / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(_ROUNDS):
        gram = wide @ wide.mT  # [matrices, shorter side, shorter side]
        higher_terms = gram.baddbmm(gram, gram, beta=_B, alpha=_C)
        wide = wide.baddbmm(higher_terms, wide, beta=_A)
    return wide.mT if is_tall else wide


class FromScratch:
    """It trains the layers' matrices by Muon, and all else by AdamW, for so many `steps`.

    The rate warms up over the first fiftieth, is held, and falls to zero over the second half.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        layers: torch.nn.Module,
        rate: float,
        steps: int,
        weight_decay: float = 0,
    ) -> None:
        self.model = model
        matrices = [weight for weight in layers.parameters() if weight.ndim == 2]
        others = [weight for weight in model.parameters() if all(weight is not m for m in matrices)]
        self.optimisers = [
            Muon(matrices, rate, weight_decay),
            torch.optim.AdamW(others, rate, betas=ADAM_BETAS, weight_decay=0, fused=True),
        ]
        self.schedules = [
            transformers.get_wsd_schedule(
                optimiser,
                num_warmup_steps=steps // 50,
                num_decay_steps=steps // 2,
                num_training_steps=steps,
                decay_type="linear",
            )
            for optimiser in self.optimisers
        ]

    def step(self) -> None:
        """Clip the gradient, make one update, and clear the gradient."""
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        for optimiser, schedule in zip(self.optimisers, self.schedules, strict=True):
            optimiser.step()
            schedule.step()
        self.model.zero_grad()
