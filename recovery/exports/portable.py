"""A model, copied into a folder that needs no code of ours.

Beside a Qwen2 config, AutoTokenizer applies Qwen's rules to any tokenizer. Qwen2 is Llama with a
bias on three of attention's four projections, so it is written as Llama with a fourth bias of zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from data_gen.base.errors import InputError
from recovery.arms.transplant.faults import refuse_faulty, transplant_warnings
from recovery.exports.older_config import for_both_versions
from recovery.models import files
from recovery.models.families import FAMILIES, family_of
from recovery.models.shards import copy_shard, write_index
from recovery.tokens.chat import as_saved, templates_in
from recovery.tokens.special_tokens import DOCUMENT_END, configured_ids, declared_id
from recovery.tokens.spelling import check_decoder
from recovery.tokens.vocabulary import Vocabulary
from recovery.tokens.writer import (
    PORTABLE_CLASS,
    check_reload,
    insist_on_class,
    keeps_class,
    write_tokenizer,
)

_DROPPED = ("auto_map", "_name_or_path", "tokenizer_class")
_QWEN2_ONLY = ("use_sliding_window", "sliding_window", "max_window_layers", "layer_types")


@dataclass(frozen=True)
class Portable:
    """What was written, as far as the card and the command's output tell of it."""

    model_type: str
    as_llama: bool
    # This is set where transformers 4.57 is known to read the folder as 5 does.
    suits_version_4: bool
    vocabulary: Vocabulary
    # These are the warnings of the transplant that it was trained from.
    warnings: list[str]


def write_portable(
    model: Path, out: Path, texts: Sequence[str], transplant: Path | None = None
) -> Portable:
    """Write the model, and check its ids on `texts` too. It was trained from `transplant`."""
    refuse_faulty(transplant or model)
    config = files.read_config(model / files.CONFIG)
    as_llama = family_of(config["model_type"]).exports_as_llama and not _has_window(config)
    if as_llama:
        config = _as_llama(config)
    older = for_both_versions(config)
    configs = {
        files.CONFIG: older or config,
        files.GENERATION_CONFIG: files.read_config(model / files.GENERATION_CONFIG),
    }
    for name, content in configs.items():
        kept = {key: value for key, value in content.items() if key not in _DROPPED}
        files.write_config(out / name, kept)
    vocabulary = Vocabulary.load(model)
    check_decoder(vocabulary.backend, vocabulary.decode, model)
    _write_tokenizer(vocabulary, out, texts)
    if not vocabulary.chat:
        _keep_ends(vocabulary, out)
    _copy_weights(model, out, as_llama=as_llama)
    kind = config["model_type"]
    suits_version_4 = bool(older) and kind in FAMILIES
    return Portable(
        kind, as_llama, suits_version_4, vocabulary, transplant_warnings(transplant or model)
    )


def _copy_weights(model: Path, out: Path, *, as_llama: bool) -> None:
    shards, total_bytes = files.tensor_shards(model), 0
    for shard in files.weight_shards(model):
        biases = _zero_biases(shard) if as_llama else {}
        total_bytes += copy_shard(shard, out / shard.name, biases)
        shards |= dict.fromkeys(biases, shard)
    write_index(out, shards, total_bytes)


def _write_tokenizer(vocabulary: Vocabulary, out: Path, texts: Sequence[str]) -> None:
    parts = vocabulary.backend, vocabulary.roles, vocabulary.chat, out
    write_tokenizer(*parts, PORTABLE_CLASS)
    if not keeps_class(out):
        insist_on_class(out, PORTABLE_CLASS)
    try:
        check_reload(*parts, texts)
    except RuntimeError as error:
        raise InputError(
            "Nothing was exported, because plain AutoTokenizer would change this model's ids. "
            f"Use {vocabulary.origin} as it is. {error}"
        ) from None


def _keep_ends(vocabulary: Vocabulary, out: Path) -> None:
    """Keep the template and the stops of what is taken for a base model, since no id changes."""
    of_model = (files.CONFIG, files.GENERATION_CONFIG)
    names = (*of_model, files.TOKENIZER_CONFIG, files.SPECIAL_TOKENS)
    configs = {name: files.read_config(vocabulary.origin / name) for name in names}

    def keep(name: str, values: dict[str, Any]) -> None:
        files.write_config(out / name, files.read_config(out / name) | values)

    for name in of_model:
        stops = configured_ids({name: configs[name]}, "eos")
        if stops and vocabulary.special_tokens.keys() >= set(stops):
            keep(name, {"eos_token_id": configs[name]["eos_token_id"]})
    if templates := templates_in(vocabulary.origin):
        keep(files.TOKENIZER_CONFIG, {"chat_template": as_saved(templates)})
    declared = declared_id(vocabulary.backend, configs, "eos")
    if declared is not None and declared != vocabulary.eos_id:
        ends = {"eos_token": declared, DOCUMENT_END: vocabulary.eos_id}
        keep(files.TOKENIZER_CONFIG, {key: vocabulary.name_of(i) for key, i in ends.items()})


def _has_window(config: dict[str, Any]) -> bool:
    """Say whether some layer has a sliding window, which Llama lacks."""
    return "sliding_attention" in files.as_config(config).layer_types


def _as_llama(config: dict[str, Any]) -> dict[str, Any]:
    # The two classes differ in these defaults, so Qwen2's are written out.
    read = files.as_config(config)
    explicit = {
        key: getattr(read, key) for key in ("max_position_embeddings", "num_key_value_heads")
    }
    return (
        explicit
        | {key: value for key, value in config.items() if key not in _QWEN2_ONLY}
        | {
            "model_type": "llama",
            "architectures": ["LlamaForCausalLM"],
            "attention_bias": True,
            "mlp_bias": False,
        }
    )


def _zero_biases(shard: Path) -> dict[str, torch.Tensor]:
    """Return a bias of zeros, as [width], for each of the shard's output projections."""
    with safe_open(shard, framework="pt") as tensors:
        names = [name for name in tensors.keys() if name.endswith(".o_proj.weight")]  # noqa: SIM118
        return {
            name.removesuffix("weight") + "bias": torch.zeros_like(tensors.get_slice(name)[:, 0])
            for name in names
        }
