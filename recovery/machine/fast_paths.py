"""The checks of each fast path against its plain one, on this device and in the run's precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean
from typing import Any, get_args

import torch

from evals.language_model import Response
from recovery.compute.devices import device, on_gpu
from recovery.machine.outcomes import Failed, Finding, Skipped, described
from recovery.machine.small_runs import SmallRuns, first_gradient
from recovery.models.families import family_of
from recovery.packing import attention
from recovery.packing.decoder import can_decode
from recovery.training.models import DTYPES, load_model
from recovery.training.settings import FastPath, GpuPath

_ALL = get_args(FastPath)
# Rounding can explain so many nats in a candidate's score, and this share of a gradient's length.
_LOGPROB_GAP = {"fp32": 1e-3, "bf16": 0.15}
_GRADIENT_GAP = {"fp32": 1e-3, "bf16": 0.08}
# In bf16 a near tie flips a greedy token, and random weights have many.
_SAME_COMPLETIONS = {"fp32": 0.8, "bf16": 0.4}
_BY_ITSELF = "On a GPU a run does so by itself."


def plain(runs: SmallRuns) -> Finding:
    """Check that the plain paths run at all. Nothing can take their place."""
    compute = runs.compute(plain_paths=_ALL)
    runs.probe(compute)
    runs.sft(runs.run("plain", compute))
    runs.grpo(runs.run("plain", compute))
    return (
        f"A small {runs.family} model was probed, and trained by SFT and GRPO, in {runs.precision}."
    )


def probe(runs: SmallRuns) -> Finding:
    with _trying_fast_path(runs, "probe"):
        fast = runs.probe(runs.compute())
        return compare_responses(runs, fast, runs.probe(runs.compute(plain_paths=_ALL)))


def supervised(runs: SmallRuns) -> Finding:
    with _trying_fast_path(runs, "supervised"):
        return _compare_sft(runs)


def grpo(runs: SmallRuns) -> Finding:
    with _trying_fast_path(runs, "grpo"):
        return _compare_grpo(runs)


def steady_shapes(runs: SmallRuns) -> Finding:
    with _trying_gpu_path(runs, "steady_shapes"):
        _compare_sft(runs, gpu_paths=("steady_shapes",))
        return _compare_grpo(runs, gpu_paths=("steady_shapes",))


def static_decoding(runs: SmallRuns) -> Finding:
    with _trying_gpu_path(runs, "static_decoding"):
        if not can_decode(load_model(runs.model)):
            raise Skipped("This model's layers or rotations are not Llama's.")
        _compare_grpo(runs, gpu_paths=("static_decoding",))
        # Equal completions prove little in bf16, so the scores of given tokens are compared too.
        compare_responses(runs, *runs.decoded(is_training=True))
        return compare_responses(runs, *runs.decoded(is_training=False))


def varlen_attention(runs: SmallRuns) -> Finding:
    with _trying_gpu_path(runs, "varlen_attention"):
        sample = torch.empty(0, dtype=DTYPES[runs.precision], device=device())
        if not attention.has_varlen_kernel(sample):
            raise Skipped("It needs bf16 and a GPU.")
        return _compare_sft(runs, gpu_paths=("varlen_attention",))


def kernels(runs: SmallRuns) -> Finding:
    compute = runs.workload.compute
    if compute.kernels == "eager":
        raise Skipped("compute.kernels is eager.")
    with _blamed_on(compute.kernels, f"Set compute.kernels to eager. {_BY_ITSELF}"):
        # The plain gradient comes first, since Liger replaces functions within transformers.
        slow = _sft_gradient(runs, plain_paths=_ALL)
        fast = _sft_gradient(runs, kernels=compute.kernels, plain_paths=compute.plain_paths)
        return _compare_gradients(runs, fast, slow)


def compare_responses(runs: SmallRuns, one: list[Response], other: list[Response]) -> Finding:
    """Fail unless rounding explains how two ways of answering the same prompts differ."""
    # Both are [prompts, candidates].
    first, second = (torch.tensor([answer.logprobs for answer in side]) for side in (one, other))
    gap = float((first - second).abs().max())
    same = fmean(a.completion == b.completion for a, b in zip(one, other, strict=True))
    detail = f"Log-probabilities differ by up to {gap:.2g}, and {same:.0%} of completions are equal"
    if not (gap <= _LOGPROB_GAP[runs.precision] and same >= _SAME_COMPLETIONS[runs.precision]):
        raise Failed(f"{detail}, which rounding in {runs.precision} does not explain.")
    return f"{detail}.", {"logprob_gap": gap, "same_completions": same}


def _compare_sft(runs: SmallRuns, **changes: Any) -> Finding:
    """Hold SFT's gradient, with these changes to `compute`, against the plain one."""
    fast, slow = _sft_gradient(runs, **changes), _sft_gradient(runs, plain_paths=_ALL)
    return _compare_gradients(runs, fast, slow)


def _sft_gradient(runs: SmallRuns, **changes: Any) -> torch.Tensor:
    with first_gradient() as found:
        runs.sft(runs.run("sft", runs.compute(**changes)))
    return found[0]


def _compare_grpo(runs: SmallRuns, **changes: Any) -> Finding:
    """Hold GRPO's gradient, with these changes to `compute`, against the plain one."""
    fast_compute, plain_compute = runs.compute(**changes), runs.compute(plain_paths=_ALL)
    # Rollouts are decoded as the probe's completions are, and replaying them would hide that.
    compare_responses(runs, runs.probe(fast_compute), runs.probe(plain_compute))
    with first_gradient() as fast:
        rollouts = runs.grpo(runs.run("grpo", fast_compute))
    with first_gradient() as slow:
        runs.grpo(runs.run("grpo", plain_compute), replayed=rollouts)
    return _compare_gradients(runs, fast[0], slow[0])


def _compare_gradients(runs: SmallRuns, fast: torch.Tensor, slow: torch.Tensor) -> Finding:
    gap = float((fast - slow).norm() / slow.norm())  # Both are [parameters].
    detail = f"The gradient differs from the plain one by {gap:.2g} of its length"
    # The comparison is turned round so that NaN fails.
    if not gap <= _GRADIENT_GAP[runs.precision]:
        raise Failed(f"{detail}, which rounding in {runs.precision} does not explain.")
    return f"{detail}.", {"gradient_gap": gap}


@contextmanager
def _trying_fast_path(runs: SmallRuns, path: FastPath) -> Iterator[None]:
    _skip_unless_packed(runs)
    if path in runs.workload.compute.plain_paths:
        raise Skipped("compute.plain_paths turns it off.")
    remedy = f"Add {path} to compute.plain_paths, which is slower. {_BY_ITSELF}"
    with _blamed_on("The fast path", remedy):
        yield


@contextmanager
def _trying_gpu_path(runs: SmallRuns, path: GpuPath) -> Iterator[None]:
    _skip_unless_packed(runs)
    wanted = runs.workload.compute.gpu_paths
    if wanted is None and not on_gpu():
        raise Skipped("It is for a GPU.")
    if wanted is not None and path not in wanted:
        raise Skipped("compute.gpu_paths leaves it out.")
    with _blamed_on(path, f"Leave {path} out of compute.gpu_paths. {_BY_ITSELF}"):
        yield


def _skip_unless_packed(runs: SmallRuns) -> None:
    if not family_of(runs.family).packs:
        raise Skipped(f"The family {runs.family} takes the plain paths.")


@contextmanager
def _blamed_on(what: str, remedy: str) -> Iterator[None]:
    """Give any failure within this remedy. The plain paths have a check of their own."""
    try:
        yield
    except Skipped:
        raise
    except Failed as failure:
        raise Failed(str(failure), remedy) from failure
    except Exception as error:
        raise Failed(f"{what} failed: {described(error)}", remedy) from error
