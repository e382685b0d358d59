"""How many tokens a model can attend to."""

import json
from pathlib import Path

from data_gen.errors import InputError


def check_context(model: Path, tokens: int, what: str) -> None:
    config = json.loads((model / "config.json").read_text(encoding="utf-8-sig"))
    limits = [config.get("max_position_embeddings"), config.get("n_positions")]
    limit = min(filter(None, limits), default=tokens)
    if tokens > limit:
        raise InputError(f"{what} takes {tokens:,} tokens, but the model's context is {limit:,}")
