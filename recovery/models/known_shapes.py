"""The architecture of H51's model, so that it can be tried and timed before it is downloaded."""

from typing import Any

QWEN_1_5B: dict[str, Any] = {
    "model_type": "qwen2",
    "vocab_size": 151_936,
    "hidden_size": 1536,
    "intermediate_size": 8960,
    "num_hidden_layers": 28,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
}


def known_config(name: str) -> dict[str, Any] | None:
    return QWEN_1_5B if name == "Qwen/Qwen2.5-1.5B" else None
