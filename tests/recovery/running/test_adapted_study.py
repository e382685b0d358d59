"""A study that trains only adapters, with recovery pretraining beside SFT and GRPO."""

import json
import re
import shutil

import pytest

import recovery
from data_gen.corpus.shards import read_steps
from recovery.models.adapted import beneath
from tests.recovery.conftest import SMALL, Finished

pytestmark = pytest.mark.slow

OVERRIDES = {
    "pretraining.lora": {"rank": 2},
    "rescue": {"steps": 4, "sources": {"math": {"generated": "worksheets", "share": 1}}},
    "posttraining.lora": {"rank": 4},
    "posttraining.budget_tokens": 2000,
    "posttraining.seeds": 2,
    "posttraining.checkpoint_seeds": 1,
    "posttraining.checkpoint_items": 8,
    "sft.learning_rates": 1e-2,
}


@pytest.fixture(scope="module")
def adapted(small, tmp_path_factory):
    root = tmp_path_factory.mktemp("adapted") / "run"
    small.lend(root, "tokenizers", "base")
    recovery.run(SMALL, out=root, overrides=OVERRIDES)
    return Finished(root)


def test_every_cure_is_an_adapter_upon_its_arm_of_the_size_that_was_planned(adapted, tmp_path):
    planned = recovery.plan(SMALL, out=tmp_path, overrides=OVERRIDES)["stages"]
    sizes = {stage["name"]: stage["disk_bytes"] for stage in planned}
    for arm in ("subject", "comparator"):
        for name in (f"sft.{arm}.0", f"grpo.{arm}.1", f"rescue.with_math.{arm}"):
            model = adapted.stage(name) / "model"
            assert beneath(model) == (adapted.stage(f"pretrain.{arm}") / "model").resolve()
            stored = sum(one.stat().st_size for one in adapted.stage(name).rglob("*.safetensors"))
            assert stored == pytest.approx(sizes[name], rel=0.2)


def test_recovery_pretraining_reads_new_text_and_has_a_share_and_a_curve(adapted):
    def documents(corpus):
        pieces = (piece for step in read_steps(adapted.stage(corpus)) for piece in step)
        return {piece.text for piece in pieces if len(piece.text) > 60}

    assert documents("corpus") and documents("corpus").isdisjoint(documents("corpus.without_math"))
    report = json.loads((adapted.root / "report.json").read_text())
    assert list(report["methods"]) == ["sft", "grpo", "without_math", "with_math"]
    for name, curve in report["curves"].items():
        assert [point["after"]["items"] for point in curve] == [8, 12], name
        assert not report["methods"][name]["faults"]
    subject = report["methods"]["with_math"]["after"]["subject_accuracy"]
    assert report["rescue"]["with_math_accuracy"] == subject


def test_the_report_and_the_card_give_the_rank_that_each_stage_trained(adapted, tmp_path):
    recovery.export(adapted.root, tmp_path / "model", method="with_math")

    def rank(page, part):
        return re.search(rf"^\| {part} \|.*LoRA of rank (\d+)", page.read_text(), re.M)[1]

    report, card = adapted.root / "report.md", tmp_path / "model/README.md"
    assert rank(report, "Pretraining") == rank(card, "Continued pretraining") == "2"
    assert rank(report, "Recovery pretraining") == rank(card, "Pretraining with math") == "4"


def test_the_merged_export_answers_as_the_unmerged_model_did(adapted, tmp_path):
    chosen = recovery.export(adapted.root, tmp_path / "model", method="sft")
    assert not list((tmp_path / "model").glob(".*"))
    name = f"sft.subject.{chosen['seed']}"
    probed, before = (adapted.read(f"probe.{one}", "results.jsonl") for one in (name, "subject"))
    assert [row["answer_logprob"] for row in probed] != [row["answer_logprob"] for row in before]
    for folder in (tmp_path / "model", adapted.stage(name) / "model"):
        recovery.probe(folder, tmp_path / "again.jsonl", recipe=SMALL)
        again = list(map(json.loads, (tmp_path / "again.jsonl").read_text().splitlines()))
        for old, new in zip(probed, again, strict=True):
            assert new == old | {"answer_logprob": pytest.approx(old["answer_logprob"], abs=1e-3)}


def test_a_moved_folder_makes_again_the_weights_beneath_its_adapters(adapted, tmp_path):
    moved = Finished(shutil.copytree(adapted.root, tmp_path / "moved"))
    name = "probe.sft.subject.0"
    (moved.stage("transplant") / "model/model.safetensors").unlink()
    shutil.rmtree(moved.stage(name))
    recovery.run(SMALL, out=moved.root, overrides=OVERRIDES)
    assert moved.read(name, "results.jsonl") == adapted.read(name, "results.jsonl")
    assert beneath(moved.stage("sft.subject.0") / "model").is_relative_to(moved.root.resolve())
