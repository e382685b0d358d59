"""The step that docs/architecture.md shows is added as one file, and used in a study."""

import re

import pytest

import recovery
from recovery import steps
from recovery.recipe import registry, sections
from tests.conftest import ROOT
from tests.recovery.conftest import SMALL
from tests.recovery.training_kit import weight_distance


@pytest.fixture
def noise(tmp_path, monkeypatch):
    (source,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.S
    )
    (tmp_path / "noise.py").write_text(source)
    monkeypatch.setattr(steps, "__path__", [*steps.__path__, str(tmp_path)])
    registry.entries.cache_clear()
    yield
    registry.entries.cache_clear()
    sections._with_sections.cache_clear()


def test_a_step_that_reads_nothing_runs_alone_and_leaves_its_share_to_the_next(noise, copy):
    overrides = {
        "cures.shaken": {"noise": 1, "sft": 1},
        "posttraining.methods": ["noise", "shaken"],
        "sft.learning_rates": 1e-3,
    }
    assert recovery.plan(SMALL, out=copy.root, overrides=overrides)["errors"] == []
    spending = recovery.run(SMALL, out=copy.root, overrides=overrides)["spending"]
    assert spending["noise"]["runs"][0]["tokens"] == {"subject": 0, "comparator": 0}
    assert [one["budget_tokens"] for one in spending["shaken"]["steps"].values()] == [0, 6000]
    models = (copy.stage(name) / "model" for name in ("noise.subject.0", "pretrain.subject"))
    assert 0 < weight_distance(*models) < 0.01
