"""Model folders with random weights, made without a download."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from data_gen.problems import ProblemSettings
from recovery.arms.miniature_tokenizers import train_tokenizers
from recovery.arms.settings import Miniature
from recovery.compute.devices import device
from recovery.models.files import TOKENIZER
from recovery.tokens.vocabulary import Vocabulary

# These keys of a config describe a checkpoint, and not an architecture.
_DROPPED = ("architectures", "auto_map", "quantization_config", "torch_dtype", "dtype")


def write_small_model(folder: Path, config: dict[str, Any]) -> Path:
    """Write a model of two layers, whose tokens are single bytes.

    It keeps the config's family and head size, since those pick the attention kernel.
    """
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({one: i for i, one in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / TOKENIZER))
    real = _config(config)
    # vLLM has no kernel for a smaller head.
    head = max(32, getattr(real, "head_dim", None) or real.hidden_size // real.num_attention_heads)
    layer_types = (getattr(real, "layer_types", None) or [])[:2]
    if len(layer_types) == 1:
        layer_types *= 2
    shape = {
        "vocab_size": len(alphabet) + 8,
        "hidden_size": 2 * head,
        "head_dim": head,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "intermediate_size": 4 * head,
        "moe_intermediate_size": head,
        "num_hidden_layers": 2,
        "max_position_embeddings": 1024,
        "layer_types": layer_types or None,
        # This makes attention sharp, so that a token which sees too much changes the outcome.
        "initializer_range": (2 * head) ** -0.5,
    }
    # A family may lack some of these keys, or have its own names for them.
    changes = {real.attribute_map.get(k, k): v for k, v in shape.items() if hasattr(real, k)}
    no_dropout = {key: 0.0 for key in real.to_dict() if key.endswith(("dropout", "pdrop"))}
    return _write(folder, _config(config | changes | no_dropout), "cpu")


def write_full_model(folder: Path, config: dict[str, Any]) -> Path:
    """Write a model of the config's own shape, whose prompts have about their real lengths."""
    train_tokenizers(Miniature(), ProblemSettings(), folder)
    spec = json.loads((folder / "base" / TOKENIZER).read_text(encoding="utf-8"))
    known = spec["model"]["vocab"]
    rows = max(_config(config).vocab_size, len(known))
    # A row without a token would end a completion at once. Each of these has two bytes or more.
    known |= {f"{i:x}~": i for i in range(len(known), rows)}
    Tokenizer.from_str(json.dumps(spec)).save(str(folder / TOKENIZER))
    return _write(folder, _config(config | {"vocab_size": rows}), device())


def _config(values: dict[str, Any]) -> Any:
    """Return transformers' config for these values, without the real tokenizer's special ids."""
    kept = {key: value for key, value in values.items() if key not in _DROPPED}
    no_ids = {"bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
    return transformers.AutoConfig.for_model(**kept | no_ids)


def _write(folder: Path, config: Any, where: str) -> Path:
    vocabulary = Vocabulary.load(folder / TOKENIZER)
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    with torch.device(where):
        model = transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16, attn_implementation="eager", trust_remote_code=False
        )
    model.save_pretrained(folder)
    vocabulary.save(folder)
    return folder
