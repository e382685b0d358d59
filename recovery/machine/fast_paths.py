"""Each fast path against its plain one, on this device and in the study's precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean
from typing import Any, get_args

import torch

from evals.language_model import Response
from recovery.compute.devices import device, on_gpu
from recovery.machine.checks import Failed, Finding, Skipped
from recovery.machine.small_runs import SmallRuns, first_gradient
from recovery.models.families import family_of
from recovery.packing import attention
from recovery.packing.decoder import can_decode
from recovery.training.models import DTYPES, load_model
from recovery.training.settings import FastPath, GpuPath

_ALL = get_args(FastPath)
# What rounding can explain: nats in a candidate's score, and the share of a gradient's length.
_LOGPROB_GAP = {"fp32": 1e-3, "bf16": 0.15}
_GRADIENT_GAP = {"fp32": 1e-3, "bf16": 0.08}
# In bf16 a near tie flips a greedy token, and random weights have many.
_SAME_COMPLETIONS = {"fp32": 0.8, "bf16": 0.4}


def plain(runs: SmallRuns) -> Finding:
    """What is left when every fast path is off, so it has to work."""
    compute = runs.compute(plain_paths=_ALL)
    runs.probe(compute)
    runs.sft(runs.run("plain", compute))
    runs.grpo(runs.run("plain", compute))
    family = runs.workload.config["model_type"]
    return (
        f"A small {family} model was probed, and trained by SFT and GRPO, in {compute.precision}."
    )


@contextmanager
def _blamed_on(what: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The plain path has a check of its own, so the fault lies here.
        named = "" if isinstance(error, Failed) else f"{what} failed: {type(error).__name__}: "
        raise Failed(f"{named}{error!s:.600}", remedy) from error


def _fast_path(runs: SmallRuns, path: FastPath) -> Any:
    if not family_of(family := runs.workload.config["model_type"]).packs:
        raise Skipped(f"The family {family} takes the plain paths.")
    if path in runs.workload.compute.plain_paths:
        raise Skipped("compute.plain_paths turns it off.")
    return _blamed_on(
        "The fast path",
        f"Add {path} to compute.plain_paths, which is slower. On a GPU a study does so by itself.",
    )


def compare_responses(runs: SmallRuns, one: list[Response], other: list[Response]) -> Finding:
    precision = runs.workload.compute.precision
    scores = [torch.tensor([response.logprobs for response in side]) for side in (one, other)]
    gap = float((scores[0] - scores[1]).abs().max())
    same = fmean(a.completion == b.completion for a, b in zip(one, other, strict=True))
    detail = f"Log-probabilities differ by up to {gap:.2g}, and {same:.0%} of completions are equal"
    if not (gap <= _LOGPROB_GAP[precision] and same >= _SAME_COMPLETIONS[precision]):
        raise Failed(f"{detail}, which rounding in {precision} does not explain.", "")
    return f"{detail}.", {"logprob_gap": gap, "same_completions": same}


def _compare_gradients(runs: SmallRuns, fast: torch.Tensor, reference: torch.Tensor) -> Finding:
    gap, precision = float((fast - reference).norm() / reference.norm()), runs.compute().precision
    detail = f"The gradient differs from the plain one by {gap:.2g} of its length"
    if not gap <= _GRADIENT_GAP[precision]:
        raise Failed(f"{detail}, which rounding in {precision} does not explain.", "")
    return f"{detail}.", {"gradient_gap": gap}


def probe(runs: SmallRuns) -> Finding:
    with _fast_path(runs, "probe"):
        fast, slow = (runs.probe(runs.compute(plain_paths=off)) for off in ((), _ALL))
        return compare_responses(runs, fast, slow)


def _sft_gradient(runs: SmallRuns, **changes: Any) -> torch.Tensor:
    with first_gradient() as found:
        runs.sft(runs.run("sft", runs.compute(**changes)))
    return found[0]


def supervised(runs: SmallRuns) -> Finding:
    with _fast_path(runs, "supervised"):
        return _compare_sft(runs)


def _compare_grpo(runs: SmallRuns, **changes: Any) -> Finding:
    computes = runs.compute(**changes), runs.compute(plain_paths=_ALL)
    # Rollouts are decoded as the probe's completions are, and replaying them would hide that.
    compare_responses(runs, *map(runs.probe, computes))
    with first_gradient() as fast:
        rollouts = runs.grpo(runs.run("grpo", computes[0]))
    with first_gradient() as slow:
        runs.grpo(runs.run("grpo", computes[1]), replayed=rollouts)
    return _compare_gradients(runs, fast[0], slow[0])


def grpo(runs: SmallRuns) -> Finding:
    with _fast_path(runs, "grpo"):
        return _compare_grpo(runs)


def _gpu_path(runs: SmallRuns, path: GpuPath) -> Any:
    wanted = runs.workload.compute.gpu_paths
    if not family_of(family := runs.workload.config["model_type"]).packs:
        raise Skipped(f"The family {family} takes the plain paths.")
    if wanted is None and not on_gpu():
        raise Skipped("It is for a GPU.")
    if wanted is not None and path not in wanted:
        raise Skipped("compute.gpu_paths leaves it out.")
    remedy = f"Leave {path} out of compute.gpu_paths. On a GPU a study does so by itself."
    return _blamed_on(path, remedy)


def _compare_sft(runs: SmallRuns, **changes: Any) -> Finding:
    fast, slow = _sft_gradient(runs, **changes), _sft_gradient(runs, plain_paths=_ALL)
    return _compare_gradients(runs, fast, slow)


def steady_shapes(runs: SmallRuns) -> Finding:
    with _gpu_path(runs, "steady_shapes"):
        _compare_sft(runs, gpu_paths=("steady_shapes",))
        return _compare_grpo(runs, gpu_paths=("steady_shapes",))


def varlen_attention(runs: SmallRuns) -> Finding:
    blame, dtype = _gpu_path(runs, "varlen_attention"), DTYPES[runs.compute().precision]
    if not attention.has_varlen_kernel(torch.empty(0, dtype=dtype, device=device())):
        raise Skipped("It needs bf16 and a GPU.")
    with blame:
        return _compare_sft(runs, gpu_paths=("varlen_attention",))


def static_decoding(runs: SmallRuns) -> Finding:
    blame = _gpu_path(runs, "static_decoding")
    if not can_decode(load_model(runs.model)):
        raise Skipped("This model's layers or rotations are not Llama's.")
    with blame:
        _compare_grpo(runs, gpu_paths=("static_decoding",))
        # Equal completions prove little in bf16, so the scores of given tokens are compared too.
        compare_responses(runs, *runs.decoded(is_training=True))
        return compare_responses(runs, *runs.decoded(is_training=False))


def kernels(runs: SmallRuns) -> Finding:
    """It comes last in its process, since Liger replaces functions within transformers."""
    compute = runs.workload.compute
    if compute.kernels == "eager":
        raise Skipped("compute.kernels is eager.")
    remedy = "Set compute.kernels to eager. On a GPU a study does so by itself."
    with _blamed_on(compute.kernels, remedy):
        slow = _sft_gradient(runs, plain_paths=_ALL)
        fast = _sft_gradient(runs, kernels=compute.kernels, plain_paths=compute.plain_paths)
        return _compare_gradients(runs, fast, slow)
