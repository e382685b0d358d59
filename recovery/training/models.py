"""Loading a model folder, whether it is plain or adapted.

There are two ways. `load_model` merges any adapters, and gives every weight one precision. The
frozen way keeps the weights as they are stored and the adapters beside them, in half the memory.
`load_answering` and `load_trainable` take the frozen way where it is possible and pays.
"""

import copy
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate import init_empty_weights
from peft import PeftModel
from transformers import AutoModelForCausalLM
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from data_gen.base.errors import InputError
from recovery.compute import devices, ranks
from recovery.compute.cpu_products import use_faster_products
from recovery.compute.devices import on_gpu
from recovery.models.adapted import is_adapted, plain_and_adapters
from recovery.models.families import FAMILIES, family_of
from recovery.models.files import CONFIG, read_config, weight_shards
from recovery.models.shards import stored_type
from recovery.packing.attention import allow_packing, takes_packing
from recovery.packing.cpu_layers import fuse_layers
from recovery.training import adapters
from recovery.training.frozen_layers import freeze_layers
from recovery.training.partitioned import UnreadModel, is_zero_3
from recovery.training.run import TrainingRun
from recovery.training.settings import FastPath, GpuPath, Precision
from recovery.training.trained_layers import freeze_middle, untie

DTYPES: dict[Precision, torch.dtype] = {"fp32": torch.float32, "bf16": torch.bfloat16}


def load_model(
    folder: Path,
    dtype: torch.dtype = torch.float32,
    *,
    packs: bool = True,
    gpu_paths: Collection[GpuPath] | None = None,
) -> Any:
    """Load a model onto the CPU. Adapters are merged, and then it is in fp32 whatever `dtype` says.

    With `packs`, a model of a family that has the fast paths takes them, and also the `gpu_paths`.
    """
    plain, finished = plain_and_adapters(folder)
    model = _from_files(plain, torch.float32 if finished else dtype)
    for adapter in finished:
        model = adapters.merged(model, adapter)
    return _with_fast_paths(model, packs=packs, gpu_paths=gpu_paths)


def _with_fast_paths(model: Any, *, packs: bool, gpu_paths: Collection[GpuPath] | None) -> Any:
    if packs:
        allow_packing(model, gpu_paths or ())
    if takes_packing(model) and not on_gpu():
        use_faster_products(model)
        if family_of(model.config.model_type).decodes:
            fuse_layers(model)
    return model


def _from_files(folder: Path, dtype: torch.dtype) -> Any:
    model, loading = AutoModelForCausalLM.from_pretrained(
        folder,
        dtype=dtype,
        attn_implementation=_attention(_safe_config(folder)),
        use_safetensors=True,
        use_kernels=False,
        trust_remote_code=False,
        output_loading_info=True,
    )
    if missing := sorted(loading["missing_keys"]):
        # transformers would fill them at random and only warn.
        raise InputError(f"{folder}: {len(missing)} weights are missing, such as {missing[0]}")
    # A pad id in the config would freeze that row, which is EOS's in many tokenizers.
    model.get_input_embeddings().padding_idx = None
    return model


def _safe_config(folder: Path) -> Any:
    """Ready the process for a new model, and return its config."""
    # On a GPU, transformers would fetch kernels from the hub and run them. Some families ask for
    # theirs while they are built or called, which only this variable stops.
    os.environ["USE_HUB_KERNELS"] = "NO"
    transformers.logging.disable_progress_bar()
    # After training under ZeRO-3, a freshly loaded model would be sharded too.
    unset_hf_deepspeed_config()
    return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)


def _attention(config: Any) -> str:
    """It is always named, since a config may name a kernel on the hub."""
    has_sdpa = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]._supports_sdpa
    # SDPA would ignore this bound on the scores without a word.
    caps_scores = getattr(config, "attn_logit_softcapping", None)
    return "sdpa" if has_sdpa and not caps_scores else "eager"


def _unread_model(run: TrainingRun) -> UnreadModel | None:
    """Return the model for ZeRO-3 to read in parts, unless it has to be loaded whole."""
    if not is_zero_3() or is_adapted(run.model):
        return None
    config = _safe_config(run.model)
    if config.model_type not in FAMILIES:
        return None
    with init_empty_weights(include_buffers=False):
        model = AutoModelForCausalLM.from_config(
            config, dtype=torch.float32, attn_implementation=_attention(config)
        )
    model.get_input_embeddings().padding_idx = None
    return UnreadModel.of(model, run.model)


def load_answering(
    folder: Path,
    precision: Precision,
    *,
    packs: bool = True,
    gpu_paths: Collection[GpuPath] | None = None,
) -> Any:
    """Load a model that will not train. Where the fast paths hold, its adapters are not merged."""
    plain, finished = plain_and_adapters(folder)
    if precision == "fp32":
        widens_as_used = not devices.widens_once(stored_bytes(plain))
    else:
        widens_as_used = not devices.has_bf16_products()
    if (finished or widens_as_used) and packs and _can_freeze(plain):
        return _load_frozen(plain, finished, precision, gpu_paths)
    return load_model(folder, DTYPES[precision], packs=packs, gpu_paths=gpu_paths)


def stored_bytes(plain: Path) -> int:
    """Return the size of a plain model's weight files."""
    return sum(shard.stat().st_size for shard in weight_shards(plain))


def _can_freeze(folder: Path) -> bool:
    family = family_of(read_config(folder / CONFIG).get("model_type"))
    return family.packs and family.has_linear_layers


def _load_frozen(
    plain: Path, finished: list[Path], precision: Precision, gpu_paths: Collection[GpuPath] | None
) -> Any:
    stored = torch.bfloat16 if precision == "bf16" else stored_type(plain, matrices_only=False)
    model = load_model(plain, stored, gpu_paths=gpu_paths)
    frozen = {layer.weight for layer in freeze_layers(model)}
    # bf16 would round away much of what trained tables have learnt.
    has_tables = any(map(adapters.has_tables, finished))
    is_wide = precision == "fp32" or has_tables or not devices.has_bf16_products()
    if is_wide:
        _widen(model, but=() if devices.widens_once(stored_bytes(plain)) else frozen)
    for adapter in finished:
        adapters.apply_unmerged(model, adapter, torch.float32 if is_wide else torch.bfloat16)
    return model


def _widen(model: Any, but: Collection[torch.Tensor]) -> None:
    """Make the model compute as if it had been loaded in fp32."""
    for weight in model.parameters():
        if weight not in but:
            weight.data = weight.data.float()
    # Constants, such as the scale of Gemma's embeddings, were rounded as the model was built.
    with init_empty_weights(include_buffers=False):
        config = copy.deepcopy(model.config)
        exact = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    for name, constant in exact.named_buffers():
        owner, _, key = name.rpartition(".")
        setattr(model.get_submodule(owner), key, constant)


def load_trainable(run: TrainingRun, path: FastPath) -> Any:
    """Load the run's model, with a new adapter or frozen layers if the run has them.

    The weights that train are in fp32, since bf16 would swallow small updates. `path` names the
    fast path that the model takes, unless compute.plain_paths turns it off.
    """
    packs, gpu_paths = path not in run.compute.plain_paths, run.compute.gpu_paths
    # DeepSpeed gives all weights one precision, and vLLM is sent merged ones.
    is_alone = ranks.world_size() == 1 and run.engine != "vllm"
    unread = _unread_model(run)
    if run.lora and packs and is_alone and _can_freeze(run.model):
        model = _load_frozen(*plain_and_adapters(run.model), run.precision, gpu_paths)
    elif run.lora and run.has_bf16_passes and is_adapted(run.model):
        raise InputError(
            f"{run.name} would have to merge the adapter that it starts from, and bf16 would round "
            "most of that away. Train on one process and the fast path, or set compute.precision "
            "to fp32."
        )
    elif unread:
        model = _with_fast_paths(unread.model, packs=packs, gpu_paths=gpu_paths)
    else:
        model = load_model(run.model, packs=packs, gpu_paths=gpu_paths)
    if model.config.model_type not in FAMILIES:
        _check_fused_head(model, run.model)
    if run.layers.untie:
        untie(model)
    if run.lora:
        transformers.set_seed(run.seed)
        model = adapters.with_new_adapter(model, run.lora)
    if run.layers.trained_layers is not None:
        freeze_middle(unwrapped(model), run.layers.trained_layers)
    if unread:
        unread.read_own_parts(model, DTYPES[run.precision])
    return model


@torch.no_grad()
def _check_fused_head(model: Any, folder: Path) -> None:
    """TRL computes the logits itself. For a family that no test has tried, see that it is right."""
    from trl.trainer.utils import add_fused_lm_head

    ids = torch.arange(4, 12)[None]
    logits = model(input_ids=ids, use_cache=False).logits[0, :-1]  # [tokens, vocabulary]
    own = logits.float().log_softmax(-1)[range(len(logits)), ids[0, 1:]]  # [tokens]
    patched = copy.copy(model)
    add_fused_lm_head(patched)
    fused = patched(input_ids=ids, labels=ids, fused_lm_head=True).log_probs[0]  # [tokens]
    if not torch.allclose(fused, own, atol=1e-3, rtol=1e-3):
        raise InputError(
            f"{folder} cannot be trained here: TRL's fused head gives a "
            f"{model.config.model_type} other probabilities than its own head does."
        )


def compile_layers(model: Any) -> None:
    """Compile the model layer by layer, since the layers then share one compiled graph."""
    for module in model.modules():
        if isinstance(module, transformers.GradientCheckpointingLayer):
            module.compile()


def apply_liger(model: Any) -> None:
    """Use Liger's norms, rotations and activations. TRL has a fused loss of its own."""
    from transformers.integrations.liger import apply_liger_kernel

    apply_liger_kernel(model, {"fused_linear_cross_entropy": False})


def unwrapped(model: Any) -> Any:
    """Return the transformers model within a PEFT one. Its LoRA layers stay active."""
    return model.get_base_model() if isinstance(model, PeftModel) else model
