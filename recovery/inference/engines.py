"""Choosing what generates text. Nothing heavy is imported until a model is loaded."""

from importlib.util import find_spec
from pathlib import Path

from data_gen.base.errors import InputError, missing_extra
from evals.language_model import LanguageModel
from recovery.compute.devices import on_gpu
from recovery.training.settings import Compute, Engine, Precision


def load_language_model(
    folder: Path, precision: Precision, engine: Engine, compute: Compute | None = None
) -> LanguageModel:
    """Load a model folder for the probe. `compute` has the fast paths and vLLM's memory."""
    compute = compute or Compute()
    packs = "probe" not in compute.plain_paths
    if engine == "vllm":
        _check_installed()
        from recovery.inference.vllm_model import VllmModel

        share = compute.vllm_memory_share
        return VllmModel(folder, precision, share, packs=packs, gpu_paths=compute.gpu_paths)
    from recovery.inference.transformers_model import TransformersModel

    return TransformersModel(folder, precision, packs=packs, gpu_paths=compute.gpu_paths)


def available_engine() -> Engine:
    """Choose vLLM where it is installed and has a GPU, which its official build needs."""
    return "vllm" if find_spec("vllm") and on_gpu() else "transformers"


def check_engine(engine: Engine, compute: Compute) -> None:
    """Refuse now what would otherwise fail after hours of pretraining."""
    if engine == "vllm":
        _check_installed()
        from recovery.inference.vllm_server import check_server

        for url in compute.vllm_servers:
            check_server(url, compute.precision)
    elif compute.vllm_servers:
        raise InputError(
            "compute.vllm_servers is set, but the engine is transformers. "
            "Set compute.engine to vllm, or remove the servers."
        )


def _check_installed() -> None:
    if find_spec("vllm") is None:
        raise missing_extra("compute.engine is vllm, but vLLM is not installed", "vllm")
