"""A model's settings and tensors under llama.cpp's names, and in the layout that it expects."""

from collections.abc import Iterator
from typing import Any

import gguf
import torch
from gguf import MODEL_ARCH, GGUFWriter

ARCHITECTURES = {
    "llama": MODEL_ARCH.LLAMA,
    "mistral": MODEL_ARCH.LLAMA,
    "mixtral": MODEL_ARCH.LLAMA,
    "qwen2": MODEL_ARCH.QWEN2,
    "qwen3": MODEL_ARCH.QWEN3,
    "qwen3_moe": MODEL_ARCH.QWEN3MOE,
    "gemma2": MODEL_ARCH.GEMMA2,
    "gemma3_text": MODEL_ARCH.GEMMA3,
    "phi3": MODEL_ARCH.PHI3,
    "olmo2": MODEL_ARCH.OLMO2,
    "granite": MODEL_ARCH.GRANITE,
    "smollm3": MODEL_ARCH.SMOLLM3,
    "gpt_neox": MODEL_ARCH.GPTNEOX,
    "gpt2": MODEL_ARCH.GPT2,
}
# These rotate neighbouring pairs of a head's numbers, where transformers pairs its two halves.
_INTERLEAVED = (MODEL_ARCH.LLAMA, MODEL_ARCH.GRANITE, MODEL_ARCH.SMOLLM3)
# The last layer of each such period has no window. For other families llama.cpp has none at all.
_WINDOW_PERIOD = {"gemma2": 2, "gemma3_text": 6}
# With so many layers, llama.cpp takes a Gemma for the 27B one, whose scores have another scale.
_LARGE_GEMMA = {"gemma2": 46, "gemma3_text": 62}
# For the others, llama.cpp reads the embeddings where there is no head.
_UNTIED = ("gpt_neox", "olmo2")
# Each way to scale the rotation is converted for these families.
_SCALINGS = {
    "linear": ARCHITECTURES,
    "yarn": ("llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "smollm3"),
    "llama3": ("llama",),
    "longrope": ("phi3",),
}


def obstacles(config: Any) -> Iterator[str]:
    """Yield each reason why llama.cpp would not compute what this model does."""
    kind, layers = config.model_type, range(config.num_hidden_layers)
    if getattr(config, "quantization_config", None):
        yield "it is quantized"
    if kind not in ARCHITECTURES:
        yield f"only these families are converted: {', '.join(ARCHITECTURES)}"
        return
    rope = _rope(config)
    if (scaling := rope.get("rope_type", "default")) != "default":
        tuned = {"beta_fast", "beta_slow", "mscale", "attention_factor", "truncate"} & rope.keys()
        if kind not in _SCALINGS.get(scaling, ()) or tuned:
            yield f"its {scaling} rope scaling is not converted"
    activation = next(
        getattr(config, key)
        for key in ("hidden_activation", "activation_function", "hidden_act")
        if hasattr(config, key)
    )
    if not activation.startswith("gelu" if kind.startswith(("gemma", "gpt")) else "silu"):
        yield f"llama.cpp would not use its activation, {activation}"
    if period := _WINDOW_PERIOD.get(kind):
        is_full = [one == "full_attention" for one in config.layer_types]
        if is_full != [n % period == period - 1 for n in layers]:
            yield "llama.cpp gives other layers the sliding window"
        is_large = len(layers) == _LARGE_GEMMA[kind]
        usual = config.hidden_size // config.num_attention_heads if is_large else config.head_dim
        if config.query_pre_attn_scalar != usual:
            yield f"llama.cpp takes its query_pre_attn_scalar for {usual}"
    if kind == "gemma2" and not config.tie_word_embeddings:
        yield "llama.cpp ties its head to its embeddings"
    if kind == "smollm3" and list(config.no_rope_layers) != [int(n % 4 != 3) for n in layers]:
        yield "llama.cpp leaves every fourth layer without rotation"
    if kind == "qwen3_moe" and (
        not config.norm_topk_prob or config.mlp_only_layers or config.decoder_sparse_step != 1
    ):
        yield "llama.cpp has experts in every layer, and normalizes their weights"


def context_length(config: Any) -> int:
    """Return the context to declare. It ends at a sliding window that llama.cpp lacks."""
    window = getattr(config, "sliding_window", None)
    has_own = config.model_type in _WINDOW_PERIOD
    longest = config.max_position_embeddings
    return min(longest, window) if window and not has_own else longest


def write_settings(writer: GGUFWriter, config: Any) -> None:
    def value(*keys: str) -> Any:
        """Return the first of these keys that is set, since families name a setting differently."""
        return next(filter(None, (getattr(config, key, None) for key in keys)), None)

    kind, rope, head = config.model_type, _rope(config), _head_width(config)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(context_length(config))
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(value("intermediate_size", "n_inner") or 4 * config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(_key_heads(config))
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_vocab_size(config.vocab_size)
    rotated = int(head * rope.get("partial_rotary_factor", 1)) if rope else None
    optional = {
        writer.add_layer_norm_rms_eps: value("rms_norm_eps"),
        writer.add_layer_norm_eps: value("layer_norm_eps", "layer_norm_epsilon"),
        writer.add_rope_freq_base: rope.get("rope_theta"),
        writer.add_rope_dimension_count: rotated,
        writer.add_expert_count: value("num_local_experts", "num_experts"),
        writer.add_expert_used_count: value("num_experts_per_tok"),
        writer.add_expert_feed_forward_length: value("moe_intermediate_size"),
        writer.add_attn_logit_softcapping: value("attn_logit_softcapping"),
        writer.add_final_logit_softcapping: value("final_logit_softcapping"),
        writer.add_attention_scale: value("attention_multiplier"),
        writer.add_embedding_scale: value("embedding_multiplier"),
        writer.add_residual_scale: value("residual_multiplier"),
        writer.add_logit_scale: value("logits_scaling"),
        writer.add_sliding_window: config.sliding_window if kind in _WINDOW_PERIOD else None,
    }
    for add, setting in optional.items():
        if setting:
            add(setting)
    if kind == "gpt_neox":
        writer.add_parallel_residual(config.use_parallel_residual)
    if kind == "gemma3_text":
        writer.add_rope_freq_base_swa(config.rope_parameters["sliding_attention"]["rope_theta"])
    if rope.get("rope_type") in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    if trained := rope.get("original_max_position_embeddings"):
        writer.add_rope_scaling_orig_ctx_len(trained)
    if rope.get("rope_type") == "longrope":
        writer.add_rope_scaling_attn_factors(_rotation(config)[1])


def tensors(model: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield each tensor that llama.cpp reads, under its name there."""
    config, rope = model.config, _rope(model.config)
    names = gguf.get_tensor_name_map(ARCHITECTURES[config.model_type], config.num_hidden_layers)
    for name, tensor in model.named_parameters(remove_duplicate=config.model_type not in _UNTIED):
        if ".experts." in name:
            # `gate_up_proj` holds two matrices, as [experts, 2 * inner width, width].
            layer, parts = name.split(".")[2], name.split(".")[-1].split("_")[:-1]
            for part, one in zip(parts, tensor.chunk(len(parts), dim=1), strict=True):
                yield f"blk.{layer}.ffn_{part}_exps.weight", one
        else:
            known = names.get_name(name, try_suffixes=(".weight", ".bias"))
            assert known, name
            yield known, _laid_out(known, tensor, config)
    if rope.get("rope_type") == "llama3":
        head = _head_width(config)
        plain = rope["rope_theta"] ** -(torch.arange(0, head, 2) / head)  # [head width / 2]
        yield "rope_freqs.weight", plain / _rotation(config)[0]
    if rope.get("rope_type") == "longrope":
        for length in ("long", "short"):
            yield f"rope_factors_{length}.weight", torch.tensor(rope[f"{length}_factor"]).float()


def _laid_out(name: str, tensor: torch.Tensor, config: Any) -> torch.Tensor:
    kind, part = config.model_type, name.split(".")[-2]
    if ARCHITECTURES[kind] in _INTERLEAVED and part in ("attn_q", "attn_k"):
        heads = config.num_attention_heads if part == "attn_q" else _key_heads(config)
        # The rows go from [heads, 2, head width / 2] to [heads, head width / 2, 2].
        return tensor.unflatten(0, (heads, 2, -1)).transpose(1, 2).flatten(0, 2)
    if kind.startswith("gemma") and part.endswith("norm"):
        # Gemma adds the 1 as it runs, and llama.cpp does not.
        return tensor.float() + 1
    if kind == "gpt_neox" and part == "attn_qkv":
        # The rows go from [heads, 3, head width] to [3, heads, head width].
        return (
            tensor.unflatten(0, (config.num_attention_heads, 3, -1)).transpose(0, 1).flatten(0, 2)
        )
    if kind == "gpt2" and name.startswith("blk.") and tensor.ndim == 2:
        return tensor.T  # [outputs, inputs]
    return tensor


def _rope(config: Any) -> dict[str, Any]:
    rope = getattr(config, "rope_parameters", None) or {}
    return dict(rope.get("full_attention", rope))


def _rotation(config: Any) -> tuple[torch.Tensor, float]:
    """Return the scaled frequencies, and the factor on their sines and cosines."""
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    return ROPE_INIT_FUNCTIONS[_rope(config)["rope_type"]](config, "cpu")


def _head_width(config: Any) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def _key_heads(config: Any) -> int:
    is_grouped = config.model_type not in ("gpt2", "gpt_neox")
    return config.num_key_value_heads if is_grouped else config.num_attention_heads
