"""Sparing the work on tokens whose prediction nothing reads, such as those within a prompt.

Other tokens need such a token's keys and values in every layer. They do not need what the last
layer's feed-forward network adds to it, which is most of that layer's work, nor its logits.
"""

from typing import Any

import numpy as np
import torch
from transformers import GradientCheckpointingLayer

from recovery.packing.layout import as_tensor

# Where more of the tokens are scored, picking them out costs about as much as it spares.
_MOST_SCORED = 0.75


def compute_only_scored(backbone: Any) -> None:
    """Let a pass on a `Packing` give the hidden states of its `scored` tokens, and no others."""
    *_, last = (one for one in backbone.modules() if isinstance(one, GradientCheckpointingLayer))
    feed_forward: Any = last.mlp
    feed_forward.scored_places = None
    # The hook is on the layer, so that it runs again when the layer's activations are recomputed.
    last.register_forward_pre_hook(_note_scored, with_kwargs=True)
    feed_forward.register_forward_pre_hook(_take_scored)
    feed_forward.register_forward_hook(_put_back)
    backbone.register_forward_hook(_keep_scored, with_kwargs=True)


def _note_scored(layer: Any, arguments: Any, named: dict[str, Any]) -> None:
    packing, found = named.get("packing"), None
    if packing is not None and packing.scored is not None:
        # A token stands in `scored` once for each token that it predicts.
        places = np.unique(np.asarray(packing.scored, dtype=np.int64))
        if 0 < len(places) <= _MOST_SCORED * len(packing.ids):
            found = places, len(packing.ids)
    layer.mlp.scored_places = found


def _take_scored(feed_forward: Any, arguments: tuple[torch.Tensor]) -> torch.Tensor | None:
    if feed_forward.scored_places is None:
        return None
    (hidden,), (places, _) = arguments, feed_forward.scored_places
    return hidden.index_select(1, as_tensor(places, hidden.device))  # [1, scored, width]


def _put_back(feed_forward: Any, arguments: Any, added: torch.Tensor) -> torch.Tensor | None:
    if feed_forward.scored_places is None:
        return None
    places, tokens = feed_forward.scored_places
    everywhere = added.new_zeros(1, tokens, added.shape[-1])
    return everywhere.index_copy(1, as_tensor(places, added.device), added)


def _keep_scored(backbone: Any, arguments: Any, named: dict[str, Any], output: Any) -> Any:
    packing = named.get("packing")
    if packing is not None and packing.scored is not None:
        hidden = output.last_hidden_state  # [1, tokens, width]
        output.last_hidden_state = hidden.index_select(1, as_tensor(packing.scored, hidden.device))
    return output
