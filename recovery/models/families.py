"""What is known of each family of models. One that is not listed takes the plain paths."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any


@dataclass(frozen=True)
class Family:
    # Attention alone mixes its tokens, and its head is a bare matrix, so the fast paths hold. A
    # recurrent layer or a scaled head would go wrong without a sign.
    packs: bool = False
    # Whether AutoTokenizer respects tokenizer_class beside its config.
    keeps_tokenizer: bool = False
    # Otherwise an export is written as the Llama that computes the same function, if there is one.
    exports_as_llama: bool = False
    # What splits text, where the folder has only vocab.json and merges.txt.
    tokenizer_class: str = ""


# The tests try every row: its transplant and export, and its fast paths against the plain ones.
FAMILIES = {
    "qwen2": Family(packs=True, exports_as_llama=True, tokenizer_class="Qwen2Tokenizer"),
    "qwen3": Family(packs=True, tokenizer_class="Qwen2Tokenizer"),
    "llama": Family(packs=True, keeps_tokenizer=True),
    "mistral": Family(packs=True, keeps_tokenizer=True),
    "gpt2": Family(packs=True, keeps_tokenizer=True, tokenizer_class="GPT2Tokenizer"),
}


def family_of(model_type: object) -> Family:
    return FAMILIES.get(str(model_type), Family())


class Skeleton:
    """A config's model without weights, which knows its tensors' names and what is tied."""

    def __init__(self, config: dict[str, Any]) -> None:
        import torch
        from transformers import AutoConfig, AutoModelForCausalLM

        self.config = AutoConfig.for_model(**config)
        with torch.device("meta"):
            # A config may name an attention kernel, which would be fetched from the hub and run.
            self.model = AutoModelForCausalLM.from_config(
                self.config, attn_implementation="eager", trust_remote_code=False
            )
        tables = self.model.get_input_embeddings(), self.model.get_output_embeddings()
        paths = {module: name for name, module in self.model.named_modules()}
        self.embeddings, self.head = (f"{paths[table]}.weight" for table in tables)
        self.head_bias = f"{paths[tables[1]]}.bias"
        self.is_tied = tables[0].weight is tables[1].weight

    def spellings(self, name: str) -> list[str]:
        """A backbone that was saved without its head lacks the prefix."""
        return list(dict.fromkeys([name, name.removeprefix(f"{self.model.base_model_prefix}.")]))

    @cached_property
    def tables(self) -> list[str]:
        """Every name under which a row for each token may be stored."""
        return [*self.spellings(self.embeddings), self.head, self.head_bias]

    def missing(self, stored: set[str]) -> list[str]:
        """What transformers would fill with random numbers. A tied table may have either name."""
        if self.is_tied and self.head in stored:
            stored = stored | {self.embeddings}
        return [n for n, _ in self.model.named_parameters() if stored.isdisjoint(self.spellings(n))]
