"""A bias for each changed token, by iterative scaling, folded into the head's rows.

Few heads have a bias. But the last hidden states share a large mean, so some direction has a
product of about one with all of them. A multiple of it in a row acts as a bias.
"""

from itertools import chain
from typing import Any, NamedTuple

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


class _Predictions(NamedTuple):
    """This is what the model's head takes in and predicts, at each place of a sample of text."""

    states: torch.Tensor  # [places, width]
    chances: torch.Tensor  # [places, vocabulary]
    # The model multiplies the head's output by this, to get its logits.
    logit_scale: float


@torch.no_grad()
def match_frequencies(training: Training) -> dict[str, Any]:
    """Give each changed token its share of the predictions, save the model, and return facts."""
    run, notes = training.run, training.schedule.notes
    model = load_model(run.model, packs=False).to(device())
    rows = list(chain.from_iterable(training.passages))
    states, chances, logit_scale = _predict(model, rows)
    changed = [token for token, _ in notes["shares"]]
    ids = torch.tensor(changed, dtype=torch.long, device=device())  # [changed]
    shares = chances.new_tensor([share for _, share in notes["shares"]])  # [changed]
    biases = _fit_biases(chances, ids, shares) / logit_scale  # [changed]
    head = model.get_output_embeddings()
    if head.bias is not None:
        head.bias[ids] += biases
    else:
        head.weight[ids] += biases[:, None] * _constant_direction(states)
    save_trained(model, run, run.out / "model")
    tokens = sum(map(len, rows))
    write_lines(run.out / "metrics.jsonl", [{"step": 1, "tokens": tokens}])
    run.progress(tokens, tokens)
    return {
        "steps": 1,
        "tokens": tokens,
        "learning_rate": 0.0,
        "changed_rows": len(ids),
        "counted_bytes": notes["counted_bytes"],
    }


def _fit_biases(
    chances: torch.Tensor,  # [places, vocabulary]
    ids: torch.Tensor,  # [changed]
    shares: torch.Tensor,  # [changed]
) -> torch.Tensor:  # [changed]
    """Return what to add to these tokens' logits, so that their mean probabilities are `shares`."""
    wanted = shares * len(chances)
    # A bias multiplies a token's probability by a factor, before all are made to sum to one again.
    factors = torch.ones_like(chances[0])  # [vocabulary]
    for _ in range(_ROUNDS):
        sums = chances @ factors  # [places]
        # A token's expected count is this times its own factor.
        counts = (1 / sums) @ chances  # [vocabulary]
        factors[ids] = (wanted / counts[ids]).log().clamp(-_MOST_BIAS, _MOST_BIAS).exp()
    return factors[ids].log()


def _constant_direction(states: torch.Tensor) -> torch.Tensor:  # [width]
    """Find, by ridge regression, the vector whose product with every state is nearest to one."""
    moments = states.T @ states / len(states)  # [width, width]
    moments.diagonal().add_(_RIDGE * moments.diagonal().mean())
    return torch.linalg.solve(moments, states.mean(0))


def _predict(model: Any, rows: list[list[int]]) -> _Predictions:
    """Watch the head during the model's own forward pass, which works for any family."""
    seen: list[tuple[torch.Tensor, torch.Tensor]] = []

    def note(head: Any, inputs: tuple[torch.Tensor], output: torch.Tensor) -> None:
        # The model may go on to scale the output in place.
        seen.append((inputs[0][0], output[0].clone()))

    hook = model.get_output_embeddings().register_forward_hook(note)
    states, chances, logit_scale = [], [], 1.0
    for row in rows:
        ids = torch.tensor([row], device=model.device)
        logits = model(input_ids=ids, use_cache=False).logits[0]  # [tokens, vocabulary]
        state, unscaled = seen.pop()  # [tokens, width], [tokens, vocabulary]
        logit_scale = float(logits.std() / unscaled.std())
        # The last token predicts nothing of the text.
        states.append(state[:-1])
        chances.append(logits[:-1].float().softmax(-1))
    hook.remove()
    return _Predictions(torch.cat(states), torch.cat(chances), logit_scale)
