"""How many tokens a model can attend to."""

import sys
from pathlib import Path

from data_gen.base.errors import InputError
from recovery.models.files import CONFIG, read_config


def context_tokens(model: Path) -> int:
    config = read_config(model / CONFIG)
    limits = [config.get("max_position_embeddings"), config.get("n_positions")]
    return min(filter(None, limits), default=sys.maxsize)


def check_context(model: Path, tokens: int, what: str) -> None:
    """Refuse `what` if its tokens do not fit into the model's context."""
    if tokens > (limit := context_tokens(model)):
        raise InputError(f"{what} takes {tokens:,} tokens, but the model's context is {limit:,}")
