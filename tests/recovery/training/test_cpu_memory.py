"""What a pass on the CPU keeps for the next one."""

import os
import subprocess
import sys

import pytest

PRODUCTS = """
import torch
from recovery.compute.cpu_memory import reusing_memory

weight = torch.ones(64, 64, dtype=torch.bfloat16)
with reusing_memory("cpu"):
    for rows in [*range(64, 164)] * 2:
        torch.nn.functional.linear(torch.ones(rows, 64, dtype=torch.bfloat16), weight)
"""


def plans_made(**own):
    plain = {name: value for name, value in os.environ.items() if "CACHE_CAPACITY" not in name}
    environment = plain | own | {"ONEDNN_VERBOSE": "profile_create"}
    log = subprocess.check_output([sys.executable, "-c", PRODUCTS], env=environment, text=True)
    return log.count("cache_miss,cpu,matmul")


@pytest.mark.slow
def test_plans_of_old_shapes_are_dropped_unless_the_user_keeps_them():
    if not (all_kept := plans_made(ONEDNN_PRIMITIVE_CACHE_CAPACITY="500")):
        pytest.skip("this CPU's bf16 products do not use oneDNN")
    assert plans_made() > all_kept
