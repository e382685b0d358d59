"""Two ranks exit while a thread of torch still waits to free their last exchange's tensor."""

import sys
import time

import torch

from recovery.compute import ranks

if __name__ == "__main__":
    ranks.join_ranks()
    ranks.barrier()
    # From here on this thread keeps the interpreter to itself, as a busy machine can make it do.
    sys.setswitchinterval(60)
    torch.distributed.all_reduce(torch.ones(1000), async_op=True)
    until = time.monotonic() + 0.2
    while time.monotonic() < until:
        pass
