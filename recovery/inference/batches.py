"""How many tokens the probe takes at once. It is no setting: in bf16, a shape can flip a token."""

from typing import Any

_TOKENS = {"cpu": 8192, "cuda": 65536}
# On a CPU a larger batch gains next to nothing, so its keys and values are held to this.
_CPU_BYTES = 2**30


def token_values(config: Any) -> int:
    """Count the numbers that a model keeps for each token that it has read: keys and values."""
    heads = getattr(config, "num_attention_heads", None) or 1
    key_heads = getattr(config, "num_key_value_heads", None) or heads
    head_width = config.hidden_size // heads
    return 2 * config.num_hidden_layers * key_heads * head_width


def batch_tokens(device: str, token_bytes: int) -> int:
    """Return the tokens in a batch, where the keys and values of one take `token_bytes`."""
    most = _TOKENS[device]
    return min(most, _CPU_BYTES // max(token_bytes, 1)) if device == "cpu" else most
