"""Keeping freed memory for the next pass.

glibc hands large blocks back to the system, which must then clear every page again on its first
use. That takes a fifth of the time of training on a CPU.
"""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# These are the numbers of mallopt's parameters in malloc.h.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
# oneDNN and torch each keep a plan for 1,024 shapes of bf16 product. Those split the freed blocks,
# which doubles the memory of SFT on SmolLM2-360M. Both read their limit at the first product.
_PLANS_KEPT = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64", "LRU_CACHE_CAPACITY": "64"}


@contextmanager
def reusing_memory(device_type: str) -> Iterator[None]:
    """Keep freed memory while this lasts, and hand it back at the end. Only glibc is affected."""
    if device_type != "cpu" or platform.libc_ver()[0] != "glibc":
        yield
        return
    for name, value in _PLANS_KEPT.items():
        os.environ.setdefault(name, value)
    libc = ctypes.CDLL(None)
    # No block gets a mapping of its own, and the heap never shrinks.
    libc.mallopt(_MMAP_MAX, 0)
    libc.mallopt(_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        # glibc's own tuning ends up at these values in a process like this one.
        libc.mallopt(_MMAP_MAX, 2**16)
        libc.mallopt(_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_TRIM_THRESHOLD, 2**26)
        libc.malloc_trim(0)
