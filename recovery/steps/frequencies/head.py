"""A bias for each changed token, by iterative scaling, folded into the head's rows.

Few heads have a bias. But the last hidden states share a large mean, so some direction has a
product of about one with all of them. A multiple of it in a row acts as a bias.
"""

from itertools import chain
from typing import Any

import torch

from data_gen.base.files import write_lines
from recovery.compute.devices import device
from recovery.cures.training import Training
from recovery.training.models import load_model
from recovery.training.saving import save_trained

_ROUNDS = 10
# It keeps the direction short, since a tied row is also read.
_RIDGE = 0.01
_MOST_BIAS = 10


@torch.no_grad()
def match_frequencies(training: Training) -> dict[str, Any]:
    run, notes = training.run, training.schedule.notes
    model = load_model(run.model, packs=False).to(device())
    head, rows = model.get_output_embeddings(), list(chain(*training.passages))
    states, chances, scale = _read(model, rows)
    ids = torch.tensor([i for i, _ in notes["shares"]], dtype=torch.long, device=device())
    wanted = chances.new_tensor([share for _, share in notes["shares"]]) * len(chances)
    factors = torch.ones_like(chances[0])
    for _ in range(_ROUNDS):
        expected = (1 / (chances @ factors)) @ chances
        factors[ids] = (wanted / expected[ids]).log().clamp(-_MOST_BIAS, _MOST_BIAS).exp()
    biases = factors[ids].log() / scale
    if head.bias is not None:
        head.bias[ids] += biases
    else:
        moments = states.T @ states / len(states)
        moments.diagonal().add_(_RIDGE * moments.diagonal().mean())
        head.weight[ids] += biases[:, None] * torch.linalg.solve(moments, states.mean(0))
    save_trained(model, run, run.out / "model")
    tokens = sum(map(len, rows))
    write_lines(run.out / "metrics.jsonl", [{"step": 1, "tokens": tokens}])
    run.progress(tokens, tokens)
    counted = {"changed_rows": len(ids), "counted_bytes": notes["counted_bytes"]}
    return {"steps": 1, "tokens": tokens, "learning_rate": 0.0} | counted


def _read(model: Any, rows: list[list[int]]) -> tuple[torch.Tensor, torch.Tensor, float]:
    """What enters the head, the probabilities, and the factor that the model puts on its logits."""
    seen: list[torch.Tensor] = []
    hook = model.get_output_embeddings().register_forward_hook(
        lambda _, given, raw: seen.extend([given[0][0], raw[0].clone()])
    )
    states, chances, scale = [], [], 1.0
    for row in rows:
        logits = model(input_ids=torch.tensor([row], device=model.device), use_cache=False).logits[
            0
        ]
        raw, state = seen.pop(), seen.pop()
        scale = float(logits.std() / raw.std())
        states.append(state[:-1])
        chances.append(logits[:-1].float().softmax(-1))
    hook.remove()
    return torch.cat(states), torch.cat(chances), scale
