"""The optimisers of small models that are trained from scratch."""

from collections.abc import Sequence

import torch
import transformers


class Muon(torch.optim.Optimizer):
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


class FromScratch:
    """Muon for the layers' matrices and AdamW for the rest, held and then decayed to zero."""

    def __init__(
        self, model: torch.nn.Module, layers: torch.nn.Module, rate: float, steps: int
    ) -> None:
        self.model = model
        matrices = [weight for weight in layers.parameters() if weight.ndim == 2]
        others = [weight for weight in model.parameters() if all(weight is not m for m in matrices)]
        self.optimisers = [
            Muon(matrices, rate),
            torch.optim.AdamW(others, rate, betas=(0.9, 0.95), weight_decay=0, fused=True),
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
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        for optimiser, schedule in zip(self.optimisers, self.schedules, strict=True):
            optimiser.step()
            schedule.step()
        self.model.zero_grad()
