"""Loading a model folder, and saving a trained model as a plain one."""

import copy
import os
import shutil
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from data_gen.base.errors import InputError
from data_gen.base.files import link_or_copy
from recovery.compute import ranks
from recovery.compute.cpu_products import use_faster_products
from recovery.compute.devices import on_gpu
from recovery.models.families import FAMILIES, family_of
from recovery.models.files import CONFIG, read_config
from recovery.packing.attention import allow_packing, takes_packing
from recovery.packing.cpu_layers import fuse_layers
from recovery.tokens.vocabulary import Vocabulary
from recovery.training import parts
from recovery.training.run import WORK, TrainingRun
from recovery.training.settings import FastPath, GpuPath, Lora, Precision

DTYPES: dict[Precision, torch.dtype] = {"fp32": torch.float32, "bf16": torch.bfloat16}


def load_model(
    folder: Path,
    dtype: torch.dtype = torch.float32,
    *,
    packs: bool = True,
    gpu_paths: Collection[GpuPath] | None = None,
) -> Any:
    """With `packs`, a model of a family that has the fast paths takes them."""
    # On a GPU, transformers would fetch kernels from the hub and run them. Some families ask for
    # theirs while they are built or called, which only this variable stops.
    os.environ["USE_HUB_KERNELS"] = "NO"
    transformers.logging.disable_progress_bar()
    # After training under ZeRO-3, a freshly loaded model would be sharded too.
    unset_hf_deepspeed_config()
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    has_sdpa = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]._supports_sdpa
    # SDPA would ignore this bound on the scores without a word.
    has_sdpa = has_sdpa and not getattr(config, "attn_logit_softcapping", None)
    model, loading = AutoModelForCausalLM.from_pretrained(
        folder,
        dtype=dtype,
        # Always named, since a config may name a kernel on the hub.
        attn_implementation="sdpa" if has_sdpa else "eager",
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
    if packs:
        allow_packing(model, gpu_paths or ())
    if takes_packing(model) and not on_gpu():
        use_faster_products(model)
        if family_of(config.model_type).decodes:
            fuse_layers(model)
    return model


def load_trainable(run: TrainingRun, path: FastPath) -> Any:
    """Always fp32: bf16 weights would swallow small updates."""
    model = load_model(
        run.model, packs=path not in run.compute.plain_paths, gpu_paths=run.compute.gpu_paths
    )
    if model.config.model_type not in FAMILIES:
        _check_fused_head(model, run.model)
    if run.parts.untie:
        parts.untie(model)
    if run.lora:
        transformers.set_seed(run.seed)
        model = _with_adapter(model, run.lora)
    if run.parts.trained_layers is not None:
        parts.freeze_middle(unwrapped(model), run.parts.trained_layers)
    return model


def _with_adapter(model: Any, lora: Lora) -> Any:
    tied = parts.is_tied(model)
    tables = [model.get_input_embeddings(), *([] if tied else [model.get_output_embeddings()])]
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
    return get_peft_model(model, config)


@torch.no_grad()
def _check_fused_head(model: Any, folder: Path) -> None:
    """TRL computes the logits itself. For a family that no test has tried, see that it is right."""
    from trl.trainer.utils import add_fused_lm_head

    ids = torch.arange(4, 12)[None]
    own = model(input_ids=ids, use_cache=False).logits[0, :-1].float().log_softmax(-1)
    add_fused_lm_head(patched := copy.copy(model))
    fused = patched(input_ids=ids, labels=ids, fused_lm_head=True).log_probs[0]
    if not torch.allclose(fused, own[range(len(own)), ids[0, 1:]], atol=1e-3, rtol=1e-3):
        raise InputError(
            f"{folder} cannot be trained here: TRL's fused head gives a "
            f"{model.config.model_type} other probabilities than its own head does."
        )


def compile_layers(model: Any) -> None:
    """Layer by layer, since they then share one compiled graph."""
    for module in model.modules():
        if isinstance(module, transformers.GradientCheckpointingLayer):
            module.compile()


def apply_liger(model: Any) -> None:
    """Its norms, rotations and activations. TRL has a fused loss of its own."""
    from transformers.integrations.liger import apply_liger_kernel

    apply_liger_kernel(model, {"fused_linear_cross_entropy": False})


def unwrapped(model: Any) -> Any:
    """The transformers model within a PEFT one. Its LoRA layers stay active."""
    return model.get_base_model() if isinstance(model, PeftModel) else model


def save_weights(trainer: Any, run: TrainingRun, folder: Path) -> None:
    """Every rank must call this, because ZeRO-3 gathers the weights from all of them."""
    state = trainer.accelerator.get_state_dict(trainer.model_wrapped)
    if ranks.is_main():
        _save(trainer.model, state, run, folder)
    ranks.barrier()


def save_trained(model: Any, run: TrainingRun, folder: Path) -> None:
    """As a finished model, from one process."""
    _save(model, model.state_dict(), run, run.out / WORK / "saved")
    finish_folder(run, run.out / WORK / "saved", folder)


def _save(model: Any, state: dict[str, torch.Tensor], run: TrainingRun, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if run.lora is None:
        state = stored_weights(model, state, DTYPES[run.precision])
    options = {"save_embedding_layers": False} if run.lora else {}
    model.save_pretrained(folder, state_dict=state, **options)


def finish_folder(run: TrainingRun, saved: Path, folder: Path) -> None:
    """Make saved weights or an adapter into a model with the arm's own configs and tokenizer."""
    shutil.rmtree(folder, ignore_errors=True)
    if run.lora is None:
        shutil.copytree(saved, folder, copy_function=link_or_copy)
    else:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="peft")
            merged = PeftModel.from_pretrained(load_model(run.model), saved).merge_and_unload()
        # In fp32: the adapter's small changes acted in training, and bf16 would round them away.
        merged.save_pretrained(folder)
    # Trainers rewrite special ids and switch the cache off; GRPO adds every newline to EOS.
    dtype = DTYPES["fp32" if run.lora else run.precision]
    config = transformers.AutoConfig.from_pretrained(
        run.model, dtype=dtype, trust_remote_code=False
    )
    if run.lora is None and read_config(saved / CONFIG).get("tie_word_embeddings") is False:
        config.tie_word_embeddings = False
    config.save_pretrained(folder)
    (folder / "generation_config.json").unlink(missing_ok=True)
    if (run.model / "generation_config.json").is_file():
        shutil.copyfile(run.model / "generation_config.json", folder / "generation_config.json")
    Vocabulary.load(run.model).save(folder)


def stored_weights(
    model: Any, state: dict[str, torch.Tensor], dtype: torch.dtype
) -> dict[str, torch.Tensor]:
    return {
        name: tensor.to("cpu", dtype if tensor.is_floating_point() else tensor.dtype)
        for name, tensor in _without_tied_copies(state, model).items()
    }


def _without_tied_copies(state: dict[str, torch.Tensor], model: Any) -> dict[str, torch.Tensor]:
    """A tied head is saved once. DeepSpeed hands it over as a copy."""
    every, distinct = (
        dict(model.named_parameters(remove_duplicate=once)) for once in (False, True)
    )
    return {name: one for name, one in state.items() if name in distinct or name not in every}
