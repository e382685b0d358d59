"""Variants of the small study, and the methods that read text within one."""

import pytest
from safetensors.torch import load_file

import recovery
from data_gen.base.errors import InputError
from evals.results import Pair, read_results
from evals.stats.cells import BothArms
from recovery.graphs import build_graph
from recovery.recipe.loader import load_recipe
from tests.recovery.conftest import SMALL

pytestmark = pytest.mark.slow

VARIANTS = {
    "mean": {"transplant.method": "mean", "posttraining.methods": ["grpo"]},
    "half": {"posttraining.budget_tokens": "3k", "posttraining.methods": ["grpo"]},
}


def test_variants_share_stages_and_stand_in_one_corrected_table(copy, small, cli):
    assert recovery.plan(SMALL, out=copy.root, overrides={"variants": VARIANTS})["errors"] == []
    report = recovery.run(SMALL, out=copy.root, overrides={"variants": VARIANTS})
    made = {
        one.name.rpartition("-")[0]
        for one in (copy.root / "stages").iterdir()
        if one.is_dir() and not (small.root / "stages" / one.name).exists()
    }
    assert made == {
        *(
            f"{name}@mean"
            for name in (
                "transplant",
                "pretrain.subject",
                "probe.subject",
                "grpo.subject.0",
                "probe.grpo.subject.0",
            )
        ),
        *(
            f"{start}grpo.{arm}.0@half"
            for start in ("", "probe.")
            for arm in ("subject", "comparator")
        ),
        "schedule.grpo.0@half",
    }
    rows = {(one["variant"], one["method"]): one for one in report["variants"]["rows"]}
    assert list(rows)[:2] == [("mean", None), ("half", "grpo")] and len(rows) == 5
    assert rows["half", "grpo"]["tokens"] <= 3000 < rows[None, "grpo"]["tokens"]

    def pair(*names):
        return Pair(*(read_results(copy.stage(name) / "results.jsonl") for name in names))

    before = pair("probe.subject", "probe.comparator")
    gap = BothArms([pair("probe.grpo.subject.0@mean", "probe.grpo.comparator.0")], before).gap
    low, high = rows["mean", "grpo"]["deficit"]["ci"]
    assert (low + high) / 2 == pytest.approx(gap.value)
    # Student's t with 11 degrees of freedom, at 0.5% on each side.
    assert (high - low) / 2 == pytest.approx(3.1058 * gap.test().error, rel=1e-4)
    assert report["verdict"] == recovery.report(small.root)["verdict"]
    assert "Recovery against cost" in (copy.root / "report.html").read_text()
    assert "mean, no" in cli("report", copy.root).out


def test_another_tokenizer_shares_the_corpus_and_the_comparator():
    variants = {"grown": {"extension.tokens": 100}, "other": {"tokenizer": "a/b"}}
    study = build_graph(load_recipe("smollm2", {"variants": variants}))
    for name in variants:
        own = {stage.partition("@")[0] for stage in study.stages if stage.endswith(f"@{name}")}
        assert {"transplant", "pretrain.subject", "schedule.sft.0", "sft.comparator.0"} <= own
        assert not own & {"corpus", "pretrain.comparator", "probe.comparator", "probe.base"}
        assert ("extension" in own) == (name == "grown")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"probe.items": 20}, "cannot set probe.items"),
        ({"transplant.method": "fvt"}, "repeats"),
        ({"sft.shots": -1}, "variants.a"),
        ({"posttraining.methods": None}, "variants.a"),
        ({"distillation.teacher_share": 2}, "teacher_share is 2"),
    ],
)
def test_a_variant_that_cannot_be_compared_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        recovery.plan(SMALL, overrides={"variants": {"a": changes}})


def test_every_phase_is_a_method_of_a_study_and_only_replay_is_judged(copy, monkeypatch):
    # Generated text never ends, so `rows` would search the most passages that it may.
    monkeypatch.setattr("recovery.steps.rows.snippets._MOST_PASSAGES", 50)
    sections = {name: {"step_tokens": 1000} for name in ("text", "distillation", "rows")}
    overrides = sections | {
        "frequencies": {"counted_bytes": "20k"},
        "sft.learning_rates": 1e-3,
        "sft.replay_share": 0.3,
    }
    overrides |= {
        "posttraining.methods": ["sft", "text"],
        "posttraining.checkpoints": 0,
        "posttraining.budget_tokens": 3000,
    }
    report = recovery.run(SMALL, out=copy.root, overrides=overrides)
    kinds = {
        name: (one["declared"], one["subject_only"], one["faults"])
        for name, one in report["methods"].items()
    }
    assert kinds == {
        "sft": (True, False, []),
        **dict.fromkeys(("text", "distillation"), (False, False, [])),
        **dict.fromkeys(("rows", "frequencies"), (False, True, [])),
    }
    assert report["spending"]["distillation"]["teacher_tokens"] > 1000


def test_pretraining_takes_frozen_parts(copy):
    recovery.run(
        SMALL, out=copy.root, overrides={"pretraining.trained_layers": 0}, only="pretrain.subject"
    )
    start, end = (
        load_file(copy.stage(name) / "model" / "model.safetensors")
        for name in ("transplant", "pretrain.subject")
    )
    assert [name for name in start if not start[name].equal(end[name])] == [
        "model.embed_tokens.weight"
    ]
