"""How many tokens a model can attend to."""

from pathlib import Path

from data_gen.base.errors import InputError
from recovery.models.files import CONFIG, read_config


def check_context(model: Path, tokens: int, what: str) -> None:
    config = read_config(model / CONFIG)
    limits = [config.get("max_position_embeddings"), config.get("n_positions")]
    limit = min(filter(None, limits), default=tokens)
    if tokens > limit:
        raise InputError(f"{what} takes {tokens:,} tokens, but the model's context is {limit:,}")
