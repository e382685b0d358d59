"""The recipe sections that build the arms."""

from typing import Any, Self

from pydantic import Field, model_validator

from data_gen.base.references import Contents
from data_gen.base.settings import Count, LearningRate, Settings
from recovery.training.settings import Lora, Optimiser, TrainedLayers

MINIATURE_CONTEXT = 2048
MINIATURE_SEQUENCE = 128


class Pretraining(TrainedLayers, Optimiser):
    steps: Count = Field(0, ge=0)
    step_tokens: Count = Field(524_288, ge=16)
    sequence_length: Count = Field(2048, ge=8)
    learning_rate: LearningRate = 2e-5
    lora: Lora | None = None


class Miniature(Settings):
    """A tiny base and a new tokenizer, both trained here on generated text."""

    base_language: str = "english"
    new_language: str = "polish"
    # Each tokenizer sees this share of the other's language.
    foreign_share: float = Field(0.1, ge=0, le=0.5)
    base_vocabulary: int = Field(512, ge=300)
    new_vocabulary: int = Field(512, ge=400)
    layers: int = Field(3, ge=1)
    width: int = Field(64, ge=8)
    heads: int = Field(4, ge=1)
    steps: Count = Field(2400, ge=1)
    step_tokens: Count = Field(1024, ge=1, multiple_of=MINIATURE_SEQUENCE)
    learning_rate: LearningRate = 0.01

    def described(self, plain: dict[str, Any], contents: Contents) -> dict[str, Any]:
        keys = ("base_language", "new_language")
        return plain | {key: contents.of_pack(plain[key]) for key in keys}

    @property
    def architecture(self) -> dict[str, Any]:
        """As in a config.json. The vocabulary may come out smaller, on text with few words."""
        return {
            "model_type": "qwen2",
            "vocab_size": self.base_vocabulary,
            "hidden_size": self.width,
            "intermediate_size": self.width * 8 // 3,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.heads,
            "max_position_embeddings": MINIATURE_CONTEXT,
            "tie_word_embeddings": True,
        }

    @property
    def tokens(self) -> int:
        return self.steps * self.step_tokens

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(f"width {self.width} is no multiple of twice the {self.heads} heads")
        return self
