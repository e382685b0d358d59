"""What is known of each family of models. One that is not listed takes the plain paths."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    # Attention alone mixes its tokens, and `packing.head` knows its head, so the fast paths hold. A
    # recurrent layer would go wrong without a sign.
    packs: bool = False
    # Its layers are Llama's, which `packing.decoder` repeats.
    decodes: bool = False
    # Its projections are torch's linear layers, which `training.frozen_layers` stands in for.
    has_linear_layers: bool = True
    # AutoTokenizer respects tokenizer_class beside its config.
    keeps_tokenizer: bool = False
    # An export is written as the Llama that computes the same function, to keep its tokenizer.
    exports_as_llama: bool = False
    # This class splits text where the folder has only vocab.json and merges.txt.
    tokenizer_class: str = ""


# The tests try every row: its transplant and export, and its fast paths against the plain ones.
FAMILIES = {
    "qwen2": Family(
        packs=True, decodes=True, exports_as_llama=True, tokenizer_class="Qwen2Tokenizer"
    ),
    "qwen3": Family(packs=True, decodes=True, tokenizer_class="Qwen2Tokenizer"),
    "llama": Family(packs=True, decodes=True, keeps_tokenizer=True),
    "mistral": Family(packs=True, decodes=True, keeps_tokenizer=True),
    "gpt2": Family(
        packs=True, has_linear_layers=False, keeps_tokenizer=True, tokenizer_class="GPT2Tokenizer"
    ),
    "gemma2": Family(packs=True, keeps_tokenizer=True),
    "gemma3_text": Family(packs=True, keeps_tokenizer=True),
    "phi3": Family(packs=True, keeps_tokenizer=True),
    "olmo2": Family(packs=True, keeps_tokenizer=True, tokenizer_class="GPT2Tokenizer"),
    "granite": Family(packs=True, keeps_tokenizer=True, tokenizer_class="GPT2Tokenizer"),
    "smollm3": Family(packs=True, keeps_tokenizer=True),
    "gpt_neox": Family(packs=True, keeps_tokenizer=True, tokenizer_class="GPTNeoXTokenizer"),
    # A loss that balances the experts would count a shared prompt once.
    "qwen3_moe": Family(keeps_tokenizer=True, tokenizer_class="Qwen2Tokenizer"),
    "mixtral": Family(keeps_tokenizer=True),
}


def family_of(model_type: object) -> Family:
    return FAMILIES.get(str(model_type), Family())
