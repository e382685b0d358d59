import gc
import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from recovery.compute import devices

SMALL = Path(__file__).parent / "small.yaml"


@dataclass
class Finished:
    """A run folder, whose stages a test reads by their names."""

    root: Path

    def stage(self, name):
        return self.root / json.loads((self.root / "study.json").read_text())["stages"][name]

    def read(self, stage, file):
        text, is_lines = (self.stage(stage) / file).read_text(), file.endswith(".jsonl")
        return list(map(json.loads, text.splitlines())) if is_lines else json.loads(text)

    def lend(self, root, *names):
        """Copy finished stages into another run folder, which then need not make them."""
        for name in names:
            shutil.copytree(self.stage(name), root / "stages" / self.stage(name).name)


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """A whole study, for tests to read and to copy, but not to change."""
    import recovery.steps.grpo.trainer

    # The libraries may have been imported only now; see `quick_collections`.
    gc.freeze()
    root = tmp_path_factory.mktemp("study") / "małe badanie"
    recovery.run(SMALL, out=root)
    return Finished(root)


@pytest.fixture
def copy(small, tmp_path):
    """A copy of the small study, which the test may change."""
    shutil.copytree(small.root, tmp_path / "run")
    return Finished(tmp_path / "run")


@pytest.fixture
def fresh_device(monkeypatch):
    """The device is decided anew within the test, and after it."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    caches = (devices.device, devices.visible_gpus)
    for cached in caches:
        cached.cache_clear()
    yield
    for cached in caches:
        cached.cache_clear()


@pytest.fixture
def unusable_gpu(fresh_device, tmp_path_factory, monkeypatch):
    """The driver lists a GPU that torch cannot use."""
    program = tmp_path_factory.mktemp("bin") / "nvidia-smi"
    program.write_text("#!/bin/sh\necho 'NVIDIA H100 80GB HBM3, 535.1, 81559 MiB'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)
