"""Keeping freed memory for the next pass.

glibc hands large blocks back to the system, which must then clear every page again on its first
use. That took a fifth of a training step's time on the CPU.
"""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# mallopt's parameters, from malloc.h.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
# oneDNN and torch each keep a plan for 1,024 shapes of bf16 product. Those split the freed blocks,
# which doubled the memory of SFT on SmolLM2-360M. Both read their limit at the first product.
_PLANS_KEPT = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64", "LRU_CACHE_CAPACITY": "64"}


@contextmanager
def reusing_memory(device_type: str) -> Iterator[None]:
    if device_type != "cpu" or platform.libc_ver()[0] != "glibc":
        yield
        return
    for name, value in _PLANS_KEPT.items():
        os.environ.setdefault(name, value)
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_MAX, 0)
    libc.mallopt(_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        # The values at which glibc's own tuning ends up in a process like this one.
        libc.mallopt(_MMAP_MAX, 2**16)
        libc.mallopt(_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_TRIM_THRESHOLD, 2**26)
        libc.malloc_trim(0)
