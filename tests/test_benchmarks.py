"""The GPU benchmark's sides on a toy model, since nothing else runs them without a GPU."""

import pytest

from benchmarks.speed import gpu

pytestmark = pytest.mark.slow


def test_every_side_of_the_gpu_benchmark_does_the_same_work(tmp_path):
    gpu.write_model(tmp_path, gpu.TINY)
    for work, _, sides in gpu.comparisons(tmp_path / "model", tmp_path, gpu.TINY_SIZE, paths=()):
        own, *peers = (side() for side in sides.values())
        assert {peer.tokens for peer in peers} == {own.tokens} != {0}, work
        if work != "probe":
            assert all(peer.output == pytest.approx(own.output, rel=1e-2) for peer in peers), work
