"""A model's tables and layers: freezing some, untying the head, and optimising the tables apart."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from data_gen.base.errors import InputError


def tables(model: Any) -> list[torch.nn.Parameter]:
    """List the weights of the embeddings and of the head. A tied one stands once."""
    modules = (model.get_input_embeddings(), model.get_output_embeddings())
    return list(dict.fromkeys(weight for module in modules for weight in module.parameters()))


def layers(model: Any) -> torch.nn.ModuleList:
    """Find the model's layers by their count, since each family names the list otherwise."""
    count = model.config.num_hidden_layers
    lists = (one for one in model.modules() if isinstance(one, torch.nn.ModuleList))
    if (found := next((one for one in lists if len(one) == count), None)) is None:
        raise InputError(
            f"a {model.config.model_type} has no list of {count} layers to choose from"
        )
    return found


def is_tied(model: Any) -> bool:
    return model.get_input_embeddings().weight is model.get_output_embeddings().weight


def untie(model: Any) -> None:
    """Give a tied head a copy of the embeddings as its own weight."""
    if is_tied(model):
        head = model.get_output_embeddings()
        head.weight = torch.nn.Parameter(head.weight.detach().clone())
        model.config.tie_word_embeddings = False
        # Saving would otherwise leave the head out.
        model._tied_weights_keys, model.all_tied_weights_keys = {}, {}


def freeze_middle(model: Any, trained_layers: int) -> None:
    """Freeze all layers but so many of the lowest and of the highest.

    With no layer left to train, whatever else is not a table is frozen too, such as the last norm.
    """
    stack, kept = layers(model), set(tables(model))
    frozen = stack[trained_layers : len(stack) - trained_layers] if trained_layers else model
    for weight in frozen.parameters():
        if weight not in kept:
            weight.requires_grad_(False)


def set_tables_apart(
    optimiser: torch.optim.Optimizer, weights: Iterable[torch.Tensor], options: Mapping[str, float]
) -> None:
    """Move the weights into groups that have these options, and otherwise keep their settings."""
    if not options:
        return
    own = set(weights)
    for group in list(optimiser.param_groups):
        if found := [weight for weight in group["params"] if weight in own]:
            group["params"] = [weight for weight in group["params"] if weight not in own]
            optimiser.add_param_group({**group, **options, "params": found})
    optimiser.param_groups[:] = [group for group in optimiser.param_groups if group["params"]]
