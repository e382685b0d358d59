"""How many tokens the probe takes at once. It is no setting: in bf16, a shape can flip a token."""

from typing import Any

_TOKENS = {"cpu": 8192, "cuda": 65536}
# On a CPU a larger batch gains next to nothing, so its keys and values are held to this.
_CPU_BYTES = 2**30


def token_values(config: Any) -> int:
    """The numbers that a model keeps for each token that it has read: its keys and values."""
    heads = getattr(config, "num_attention_heads", None) or 1
    width = config.hidden_size // heads * (getattr(config, "num_key_value_heads", None) or heads)
    return 2 * config.num_hidden_layers * width


def batch_tokens(device: str, token_bytes: int) -> int:
    most = _TOKENS[device]
    return min(most, _CPU_BYTES // max(token_bytes, 1)) if device == "cpu" else most
