"""The recipe sections that build the arms."""

from typing import Any, Self

from pydantic import Field, model_validator

from data_gen.base.references import Contents
from data_gen.base.settings import Count, LearningRate, Settings
from recovery.training.settings import Lora, Optimiser, TrainedLayers

MINIATURE_CONTEXT = 2048
MINIATURE_SEQUENCE = 128


class Pretraining(TrainedLayers, Optimiser):
    """Further training of both arms on the same text, before anything is measured."""

    steps: Count = Field(0, ge=0)
    """How many optimiser updates each arm makes. With 0, the arms are the bare transplant and the
    base."""

    step_tokens: Count = Field(524_288, ge=16)
    """The amount of text in one update, counted in the base's tokens. Both arms read that same
    text, so the subject may see more tokens or fewer."""

    sequence_length: Count = Field(2048, ge=8)
    """The most tokens in one training sequence, which must fit the model's context. It is also the
    window in which bits per byte are measured."""

    learning_rate: LearningRate = 2e-5
    """The peak learning rate. An adapter needs about ten times the rate of full weights."""

    lora: Lora | None = None
    """The LoRA adapter that each arm trains; `lora: {}` gives the usual one. Every cure must then
    train an adapter too, by `posttraining.lora`. With None, the full weights are trained."""


class Miniature(Settings):
    """A tiny Qwen2 base and two tokenizers, all trained here on generated text.

    It takes the place of `base` and `tokenizer`, so that a study downloads nothing.
    """

    base_language: str = "english"
    """The language of the base's byte-level tokenizer, as a language pack that has `prose`."""

    new_language: str = "polish"
    """The language of the new tokenizer, which is of SentencePiece's kind, as a language pack that
    has `prose`."""

    foreign_share: float = Field(0.1, ge=0, le=0.5)
    """The share of each tokenizer's training text that is in the other's language."""

    base_vocabulary: int = Field(512, ge=300)
    """The most tokens in the base's tokenizer. Text with few words may give fewer."""

    new_vocabulary: int = Field(512, ge=400)
    """The most tokens in the new tokenizer."""

    layers: int = Field(3, ge=1)
    """The number of the base's layers."""

    width: int = Field(64, ge=8)
    """The base's hidden size. It must be a multiple of twice the number of heads."""

    heads: int = Field(4, ge=1)
    """The number of attention heads in each layer."""

    steps: Count = Field(2400, ge=1)
    """How many optimiser updates train the base from scratch."""

    step_tokens: Count = Field(1024, ge=1, multiple_of=MINIATURE_SEQUENCE)
    """The tokens in one of those updates. It must be a multiple of 128, a sequence's length."""

    learning_rate: LearningRate = 0.01
    """The peak learning rate of the base's training, which uses Muon."""

    def described(self, plain: dict[str, Any], contents: Contents) -> dict[str, Any]:
        keys = ("base_language", "new_language")
        return plain | {key: contents.of_pack(plain[key]) for key in keys}

    @property
    def architecture(self) -> dict[str, Any]:
        """Return the keys of the base's config.json. Its vocabulary may come out smaller."""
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
