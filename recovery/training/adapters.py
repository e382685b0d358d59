"""LoRA adapters: a new one to train, and finished ones applied to the model beneath them."""

import warnings
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file

from recovery.models import files
from recovery.training.frozen_layers import fuse_terms
from recovery.training.settings import Lora
from recovery.training.trained_layers import is_tied

# PEFT begins every stored tensor's name with this.
_PREFIX = "base_model.model."
_DOWN, _UP = ".lora_A.weight", ".lora_B.weight"


def with_new_adapter(model: Any, lora: Lora) -> Any:
    """Wrap the model in a new adapter, which is in fp32 whatever the frozen weights are in."""
    tied = is_tied(model)
    tables = [model.get_input_embeddings()]
    if not tied:
        tables.append(model.get_output_embeddings())
    names = [name.split(".")[-1] for name, module in model.named_modules() if module in tables]
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=lora.rank,
        lora_alpha=lora.alpha,
        lora_dropout=0.0,
        target_modules="all-linear",
        modules_to_save=names if lora.train_embeddings else None,
        ensure_weight_tying=tied and lora.train_embeddings,
    )
    adapted = get_peft_model(model, config)
    for weight in adapted.parameters():
        if weight.requires_grad:
            weight.data = weight.data.float()
    fuse_terms(adapted)
    return adapted


def has_tables(adapter: Path) -> bool:
    """Tell whether a stored adapter also holds trained embeddings and a head."""
    return bool(files.read_config(adapter / files.ADAPTER_CONFIG).get("modules_to_save"))


def merged(model: Any, adapter: Path) -> Any:
    """Add a stored adapter to the weights by PEFT, which is the plain path.

    The model must be in fp32, or small changes are rounded away.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="peft")
        model = PeftModel.from_pretrained(model, adapter).merge_and_unload()
    return model.requires_grad_(True)


@torch.no_grad()
def apply_unmerged(model: Any, adapter: Path, dtype: torch.dtype) -> None:
    """Put a stored adapter's terms beside the weights, which is the fast path.

    The model must have been through `freeze_layers`, and `dtype` is that of its products.
    """
    config = files.read_config(adapter / files.ADAPTER_CONFIG)
    stored = load_file(adapter / files.ADAPTER_WEIGHTS)
    tensors = {name.removeprefix(_PREFIX): tensor for name, tensor in stored.items()}
    scale = config["lora_alpha"] / config["r"]
    for name, tensor in tensors.items():
        if name.endswith(_DOWN):
            layer = name.removesuffix(_DOWN)
            down, up = tensor, tensors[layer + _UP].float() * scale  # [rank, in], [out, rank]
            model.get_submodule(layer).add_term(down.to(dtype), up.to(dtype))
        elif not name.endswith(_UP):
            # A trained table is stored whole.
            model.get_parameter(name).copy_(tensor)
