"""The table of a machine's checks, and going through it.

`doctor` makes every check, and a run on a GPU first makes those that are marked `before_run`. To
add a check, write a function that returns a `Finding` or raises `Failed`, and give it a row.
"""

import pkgutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from itertools import groupby
from typing import Literal, get_args

from recovery.machine import hardware
from recovery.machine.examination import Examination
from recovery.machine.outcomes import Check, Finding, Skipped, Status, attempt
from recovery.machine.separate_process import run_apart
from recovery.machine.workload import Workload
from recovery.stages.stage import Work
from recovery.training.settings import Compute, FastPath, GpuPath

# A run can do without any of these, since each has a plain path beside it.
Speedup = FastPath | GpuPath | Literal["kernels"]


class Place(Enum):
    """Where a check runs. Here it gets the `Examination`, and anywhere else `SmallRuns`."""

    HERE = auto()
    # Neighbours in the table share one process, so that its imports are paid for once.
    SHARED_PROCESS = auto()
    OWN_PROCESS = auto()
    # This process is the only one that sees more than the first GPU.
    ALL_GPUS = auto()
    TWO_RANKS = auto()


@dataclass(frozen=True)
class Procedure:
    """When and how one check is made, and what a run does if it fails."""

    # It is named as MODULE:FUNCTION within this folder, since most such modules import trainers.
    function: str
    place: Place
    # It gives the reason to skip the check. The function may raise `Skipped` for more reasons.
    why_not: Callable[[Examination], str | None] | None = None
    needs_device: bool = True
    before_run: bool = False
    # A run does without this if the check fails. A failure that switches nothing off stops the run.
    switches_off: Speedup | None = None
    # `plan` takes the check's figures as the speed of this kind of work.
    measures: Work | None = None


def _agreement(function: str, switches_off: Speedup | None) -> Procedure:
    return Procedure(
        f"fast_paths:{function}", Place.SHARED_PROCESS, before_run=True, switches_off=switches_off
    )


def _speed(work: Work) -> Procedure:
    # In a shared process, it would inherit the peak memory of the check before it.
    return Procedure(f"speeds:{work}", Place.OWN_PROCESS, Examination.why_not_speeds, measures=work)


CHECKS = {
    "device": Procedure("host:device", Place.HERE, needs_device=False),
    "driver": Procedure("host:driver", Place.HERE, needs_device=False),
    "locks": Procedure("host:locks", Place.HERE, needs_device=False),
    "disk": Procedure("host:disk", Place.HERE, needs_device=False),
    "compiler": Procedure("host:compiler", Place.HERE),
    "gpu": Procedure("each_gpu:check", Place.ALL_GPUS, Examination.why_not_gpus, before_run=True),
    "plain paths": _agreement("plain", switches_off=None),
    "fast probe": _agreement("probe", switches_off="probe"),
    "fast supervised": _agreement("supervised", switches_off="supervised"),
    "fast grpo": _agreement("grpo", switches_off="grpo"),
    "steady shapes": _agreement("steady_shapes", switches_off="steady_shapes"),
    "static decoding": _agreement("static_decoding", switches_off="static_decoding"),
    "varlen attention": _agreement("varlen_attention", switches_off="varlen_attention"),
    # It must come last in its process, since Liger replaces functions within transformers.
    "kernels": _agreement("kernels", switches_off="kernels"),
    "two ranks": Procedure("two_ranks:check", Place.TWO_RANKS, Examination.why_not_ranks),
    "vllm": Procedure(
        "vllm_agreement:check", Place.OWN_PROCESS, Examination.why_not_vllm, before_run=True
    ),
    "speed of pretrain": _speed("pretrain"),
    "speed of sft": _speed("sft"),
    "speed of grpo": _speed("grpo"),
    "speed of probe": _speed("probe"),
}


def examine(examination: Examination, names: Iterable[str] = CHECKS) -> Iterator[Check]:
    """Make the named checks, which come in the table's order, and yield their records.

    The speed of a kind of work that no stage does is left out.
    """
    kinds = {stage.work for stage in examination.graph.stages.values()}
    wanted = [name for name in names if CHECKS[name].measures in (None, *kinds)]
    made: list[Check] = []
    for place, batch in _batches(wanted):
        checks = {name: attempt(name, partial(_begin, name, examination, made)) for name in batch}
        # A check that belongs in another process has so far only been found to apply.
        due = [name for name in batch if checks[name].status == "passed"]
        if due and place is not Place.HERE:
            checks |= {check.name: check for check in _run_in(place, due, examination, made)}
        made += checks.values()
        yield from checks.values()


def with_passed_gpu_paths(compute: Compute, checks: Sequence[Check]) -> Compute:
    """Switch on the paths for a GPU whose checks passed, and no others."""
    passed = _speedups(checks, "passed")
    paths = tuple(path for path in get_args(GpuPath) if path in passed)
    return compute.model_copy(update={"gpu_paths": paths})


def without_failed_paths(compute: Compute, checks: Sequence[Check]) -> Compute:
    """Switch off the fast paths and the kernels whose checks failed."""
    failed = _speedups(checks, "failed")
    plain = (*compute.plain_paths, *(path for path in get_args(FastPath) if path in failed))
    kernels = "eager" if "kernels" in failed else compute.kernels
    return compute.model_copy(update={"plain_paths": plain, "kernels": kernels})


def _speedups(checks: Sequence[Check], status: Status) -> set[Speedup | None]:
    return {CHECKS[check.name].switches_off for check in checks if check.status == status}


def _batches(names: Sequence[str]) -> Iterator[tuple[Place, list[str]]]:
    """Yield the names of the checks that are made together, with their place."""
    for place, neighbours in groupby(names, key=lambda name: CHECKS[name].place):
        if place is Place.SHARED_PROCESS:
            yield place, list(neighbours)
        else:
            yield from ((place, [name]) for name in neighbours)


def _begin(name: str, examination: Examination, made: Sequence[Check]) -> Finding:
    """Do this process's part of a check: skip it if it does not apply, or make it if it is here."""
    procedure = CHECKS[name]
    lacks_device = any(check.name == "device" and check.status == "failed" for check in made)
    if procedure.needs_device and lacks_device:
        raise Skipped("It needs a usable device.")
    if procedure.why_not and (reason := procedure.why_not(examination)):
        raise Skipped(reason)
    if procedure.place is Place.HERE:
        return pkgutil.resolve_name(f"recovery.machine.{procedure.function}")(examination)
    return "It applies."


def _run_in(
    place: Place, names: Sequence[str], examination: Examination, made: Sequence[Check]
) -> list[Check]:
    workload = _workload_in(place, examination.workload, made)
    ranks = (2, hardware.accelerate_config(workload.compute)) if place is Place.TWO_RANKS else None
    folder = examination.scratch
    return run_apart(names, workload, folder, ranks, sees_all_gpus=place is Place.ALL_GPUS)


def _workload_in(place: Place, asked: Workload, made: Sequence[Check]) -> Workload:
    """Once the paths for a GPU are checked, later checks take those that passed, as a run does."""
    if place in (Place.ALL_GPUS, Place.SHARED_PROCESS):
        return asked
    return asked.model_copy(update={"compute": with_passed_gpu_paths(asked.compute, made)})
