"""A stage's model, copied into a folder that needs no code of ours.

Beside a Qwen2 config, AutoTokenizer applies Qwen's rules to any tokenizer. Qwen2 is Llama with a
bias on three of attention's four projections, so it is written as Llama with a fourth bias of zero.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from data_gen.base.errors import InputError
from data_gen.base.files import write_atomically
from recovery.models import files
from recovery.models.families import family_of
from recovery.models.shards import copy_shard, write_index
from recovery.tokens.special_tokens import write_roles
from recovery.tokens.vocabulary import Vocabulary
from recovery.tokens.writer import check_reload

_QWEN2_ONLY = ("use_sliding_window", "sliding_window", "max_window_layers", "layer_types")


def write_portable(model: Path, out: Path, texts: Sequence[str]) -> str:
    """Write the model, check its ids on `texts` too, and return its model_type."""
    config = files.read_config(model / files.CONFIG)
    converts = family_of(config["model_type"]).exports_as_llama
    if converts:
        config = _as_llama(config, model)
    shards, total_bytes = files.tensor_shards(model), 0
    for shard in files.weight_shards(model):
        biases = _zero_biases(shard) if converts else {}
        total_bytes += copy_shard(shard, out / shard.name, biases)
        shards |= dict.fromkeys(biases, shard)
    write_index(out, shards, total_bytes)
    configs = {
        files.CONFIG: config,
        files.GENERATION_CONFIG: files.read_config(model / files.GENERATION_CONFIG),
        files.TOKENIZER_CONFIG: files.read_config(model / files.TOKENIZER_CONFIG),
    }
    for name, content in configs.items():
        kept = {k: v for k, v in content.items() if k not in ("auto_map", "_name_or_path")}
        files.write_config(out / name, kept)
    vocabulary = Vocabulary.load(model)
    write_atomically(out / files.TOKENIZER, vocabulary.backend.to_str())
    write_roles(vocabulary.roles, out)
    try:
        check_reload(vocabulary.backend, vocabulary.roles, out, texts)
    except RuntimeError as error:
        raise InputError(
            f"Nothing was exported, because plain AutoTokenizer would change the ids of this "
            f"{config['model_type']} model. Use {model} as it is. {error}"
        ) from None
    return str(config["model_type"])


def _as_llama(config: dict[str, Any], model: Path) -> dict[str, Any]:
    if "sliding_attention" in (config.get("layer_types") or ()):
        raise InputError(
            "This Qwen2 model has sliding-window attention, so it cannot be written as Llama. "
            f"Use {model} as it is."
        )
    return {key: value for key, value in config.items() if key not in _QWEN2_ONLY} | {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "attention_bias": True,
        "mlp_bias": False,
    }


def _zero_biases(shard: Path) -> dict[str, torch.Tensor]:
    with safe_open(shard, framework="pt") as tensors:
        names = [name for name in tensors.keys() if name.endswith(".o_proj.weight")]  # noqa: SIM118
        return {
            name.removesuffix("weight") + "bias": torch.zeros_like(tensors.get_slice(name)[:, 0])
            for name in names
        }
