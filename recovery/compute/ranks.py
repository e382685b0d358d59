"""This process's place among the ranks of a launch. One process needs no torch for any of it."""

import atexit
import os
import time
from datetime import timedelta
from typing import TypeVar

from data_gen.base.waits import waiting_for
from recovery.compute.devices import on_gpu

Value = TypeVar("Value")

# The others wait while one rank saves and hashes a model. DeepSpeed's own limit is ten minutes.
_PATIENCE = timedelta(minutes=30)
_SECONDS_BEFORE_EXIT = 1


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


def rank() -> int:
    return int(os.environ.get("RANK", "0")) if world_size() > 1 else 0


def is_main() -> bool:
    return rank() == 0


def join_ranks() -> None:
    """Connect to the other ranks of the launch, if there are any."""
    if world_size() == 1:
        return
    with waiting_for(f"all {world_size()} ranks to join rank {rank()}", quiet_seconds=30):
        _join()
    # A thread of torch frees the last exchange's tensors, and aborts the process if Python has
    # begun to shut down by then. Destroying the process group does not end that thread while
    # DeepSpeed holds the group, and a barrier would wait for a rank that has died.
    atexit.register(time.sleep, _SECONDS_BEFORE_EXIT)


def _join() -> None:
    import torch
    from accelerate import DistributedType, PartialState

    uses_deepspeed = os.environ.get("ACCELERATE_USE_DEEPSPEED") == "true"
    if on_gpu() or not uses_deepspeed:
        PartialState(cpu=not on_gpu(), timeout=_PATIENCE)
        return
    # On CPU ranks accelerate starts DeepSpeed's process group, yet believes in one process.
    state = PartialState(timeout=_PATIENCE)
    state.backend = "gloo"
    state.distributed_type = DistributedType.DEEPSPEED
    state.num_processes = torch.distributed.get_world_size()
    state.process_index = torch.distributed.get_rank()
    state.local_process_index = int(os.environ["LOCAL_RANK"])


def gather(value: Value) -> list[Value]:
    """Return every rank's value, in the order of the ranks. All of them must call it."""
    if world_size() == 1:
        return [value]
    import torch

    values = [value] * world_size()
    with waiting_for(f"the other ranks to catch up with rank {rank()}", quiet_seconds=120):
        torch.distributed.all_gather_object(values, value)
    return values


def from_main(value: Value) -> Value:
    """Return the main rank's value. Every rank must call it."""
    return gather(value)[0]


def barrier() -> None:
    """Wait until every rank has come this far."""
    gather(None)
