"""A model of a lab's size is priced from its config, and refused where it cannot fit."""

import json
from types import SimpleNamespace

import pytest
import yaml

import recovery
from recovery.compute import devices
from recovery.recipe.loader import dump_recipe, load_recipe
from recovery.recipe.repair import RepairRecipe
from recovery.recipe.sections import checked_recipe
from recovery.running.fitting import Machine
from recovery.training.rows import TokenRow
from recovery.training.supervised import _Dealer
from tests.recovery import tiny
from tests.recovery.conftest import SMALL
from tests.recovery.repair_kit import QUICK, write_texts

QWEN_7B = {
    "model_type": "qwen2",
    "vocab_size": 152_064,
    "hidden_size": 3584,
    "intermediate_size": 18_944,
    "num_hidden_layers": 28,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "max_position_embeddings": 32_768,
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
}


@pytest.fixture
def given(tmp_path):
    model = tiny.save_model(tmp_path / "model", "qwen2")
    return {"model": model, "original": model, "text": write_texts(tmp_path), "out": tmp_path / "o"}


@pytest.fixture
def large(given):
    (given["model"] / "model.safetensors").unlink()
    (given["model"] / "config.json").write_text(json.dumps(QWEN_7B))
    return given


def test_a_dry_run_shows_how_7b_fits_one_gpu_and_eight_and_writes_nothing(large, tmp_path):
    before = set(tmp_path.rglob("*"))
    found = recovery.repair(**large, dry_run=True)
    assert set(tmp_path.rglob("*")) == before
    assert (found["parameters"], found["errors"]) == (7_615_616_512, [])
    assert "has no weights" in found["unchecked"][0]
    assert found["memory_bytes"] > 16 * found["parameters"]
    ways = {way["machine"]: way for way in found["ways"]}
    one, eight = ways["one 80 GB GPU"], ways["eight 80 GB GPUs"]
    assert "posttraining.lora={train_embeddings: true}" in one["settings"]
    assert "compute.posttraining_processes=8" in eight["settings"]
    assert not any("lora" in setting for setting in eight["settings"])
    assert one["seconds"] / 4 < eight["seconds"] < one["seconds"]
    for way in (one, eight):
        tried = recovery.repair(**large, dry_run=True, overrides=way["settings"])
        assert 30e9 < tried["memory_bytes"] <= 80e9
        assert tried["memory_bytes"] == pytest.approx(way["device_bytes"], rel=0.01)


def test_zero_3_spares_the_host_a_copy_of_the_model_for_each_rank(large):
    ranks = ["compute.precision=bf16", "compute.processes=8", "compute.posttraining_processes=8"]
    two, three = (
        recovery.repair(**large, dry_run=True, overrides=[*ranks, f"compute.accelerate_config={n}"])
        for n in ("zero2", "zero3")
    )
    assert two["host_memory_bytes"] > 8 * 4 * two["parameters"] > 2 * three["host_memory_bytes"]


def test_a_control_with_lora_can_be_shared_among_ranks_in_bf16(large):
    ranks = ["compute.precision=bf16", "compute.processes=8", "compute.posttraining_processes=8"]
    overrides = [*ranks, "posttraining.lora={}"]
    assert recovery.repair(**large, control=True, dry_run=True, overrides=overrides)["errors"] == []


def test_a_run_that_cannot_fit_is_refused_with_settings_that_do(given, monkeypatch):
    given |= {"budget_tokens": 3000, "overrides": QUICK | {"repair.phases": {"text": 1}}}
    monkeypatch.setattr("recovery.machine.memory._PROCESS_BYTES", 0)
    monkeypatch.setattr("recovery.inference.batches._CPU_BYTES", 1000)
    needed = recovery.repair(**given, dry_run=True)["memory_bytes"]
    monkeypatch.setattr(devices, "host_memory_bytes", lambda: needed - 1)
    with pytest.raises(recovery.InputError, match=r"train\.text needs.*checkpointing=true"):
        recovery.repair(**given)
    assert not list(given["out"].glob("stages/*"))
    given["overrides"] |= {"compute.activation_checkpointing": True}
    assert recovery.repair(**given, dry_run=True)["ways"][0]["settings"] == []
    monkeypatch.setattr(devices, "host_memory_bytes", lambda: 1000)
    with pytest.raises(recovery.InputError, match="Neither LoRA"):
        recovery.repair(**given)


def test_a_teacher_and_frozen_layers_change_the_price(large, monkeypatch):
    monkeypatch.setattr(Machine, "here", lambda: Machine("this machine", 1, 80 * 10**9, 10**12))

    def planned(step, *more):
        overrides = [f"repair.phases={{{step}: 1}}", "compute.precision=bf16", *more]
        return recovery.repair(**large, dry_run=True, overrides=overrides)

    text, taught = planned("text"), planned("distillation")
    assert taught["memory_bytes"] - text["memory_bytes"] == 2 * text["parameters"]
    assert "with its teacher" in taught["errors"][0] and "lora" in taught["errors"][0]
    assert planned("text", "text.trained_layers=2")["memory_bytes"] < 0.6 * text["memory_bytes"]
    assert planned("frequencies")["errors"] == []


def test_a_probe_is_not_refused_for_a_batch_that_it_would_halve(large, monkeypatch):
    # Without grouped keys, a full batch takes 53 GB beside 33 GB of weights in fp32.
    (large["model"] / "config.json").write_text(json.dumps(QWEN_7B | {"num_key_value_heads": 28}))
    overrides = ["repair.phases={text: 1}", "compute.precision=bf16", "posttraining.lora={}"]

    def errors(gigabytes):
        machine = Machine("this machine", 1, gigabytes * 10**9, 10**12)
        monkeypatch.setattr(Machine, "here", lambda: machine)
        return recovery.repair(**large, dry_run=True, overrides=overrides)["errors"]

    assert errors(40) == [] and "on each GPU" in errors(16)[0]


def test_a_pilots_stored_recipe_gets_larger_updates_with_a_larger_budget_or_more_ranks(tmp_path):
    values = {
        "name": "pilot",
        "base": "original",
        "repair": {"model": "swapped", "phases": {"text": 1, "distillation": 1, "sft": 1}},
        "corpus": {"sources": {"pl": {"generated": "polish", "share": 1}}},
        "posttraining": {"budget_tokens": 200_000, "passage_bytes": 500},
        "distillation": {"step_tokens": 300},
    }
    (path := tmp_path / "recipe.yaml").write_text(dump_recipe(checked_recipe(RepairRecipe, values)))
    assert "step_tokens" not in yaml.safe_load(path.read_text())["text"]

    def sizes(*overrides):
        recipe = load_recipe(path, overrides)
        return (
            recipe.text.step_tokens,
            recipe.distillation.step_tokens,
            recipe.sft.problems_per_step,
        )

    assert sizes() == (447, 300, 8)
    assert sizes("posttraining.budget_tokens=500M") == (22_361, 300, 279)
    assert sizes("compute.posttraining_processes=16") == (4000, 300, 16)


@pytest.mark.parametrize(
    ("overrides", "key"),
    [
        (["sft.problems_per_step=3"], "problems_per_step to at least 4"),
        (["pretraining.step_tokens=64", "pretraining.sequence_length=64"], "at least 256"),
        (["text.step_tokens=16", "posttraining.passage_bytes=100"], "text.step_tokens"),
    ],
)
def test_updates_that_would_leave_a_rank_without_work_are_refused(
    tmp_path, monkeypatch, overrides, key
):
    monkeypatch.setattr("recovery.machine.hardware.zero_stage", lambda _: None)
    ranks = ["compute.processes=4", "compute.posttraining_processes=4"]
    errors = recovery.plan(SMALL, out=tmp_path, overrides=[*ranks, *overrides])["errors"]
    assert any("no work" in error and key in error for error in errors)


@pytest.mark.parametrize(("world", "passes", "count"), [(2, 2, 2), (4, 3, 5), (3, 1, 7), (1, 3, 4)])
def test_every_rank_gets_a_row_and_every_row_one_rank(monkeypatch, world, passes, count):
    monkeypatch.setenv("WORLD_SIZE", str(world))
    rows = [TokenRow.of_spans([1] * n, [range(1, n)]) for n in range(2, 2 + count)]
    updates = SimpleNamespace(rows=lambda _: rows, longest_row=99)
    dealer = _Dealer(updates, world * passes, 0, packs=False, gives_rows=True)
    dealt = [[len(r.ids) for r in dealer([{"slot": n}])["rows"]] for n in range(world * passes)]
    assert sorted(length for some in dealt for length in some) == list(range(2, 2 + count))
    assert all(any(dealt[rank::world]) for rank in range(world))


def test_lora_raises_a_repairs_rates_but_not_those_of_the_tables(given, monkeypatch):
    monkeypatch.setattr("recovery.repairs.command.run_recipe", lambda recipe, *_: recipe)

    def rates(*overrides):
        recipe = recovery.repair(**given, overrides=overrides)
        text = recipe.text
        return *text.learning_rates, text.table_learning_rate, *recipe.sft.learning_rates

    assert rates() == (1e-4, 1e-5, 5e-5)
    assert rates("posttraining.lora={}") == (1e-3, None, 5e-4)
    assert rates("posttraining.lora={train_embeddings: true}") == (1e-3, 1e-5, 5e-5)
    assert rates("posttraining.lora={}", "text.learning_rates=3e-4")[0] == 3e-4


@pytest.mark.parametrize(
    ("groups", "limits"),
    [
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": "70"}),
        ("5:cpu:/other\n4:memory:/job/step\n0::/", {"memory/job/memory.limit_in_bytes": "70"}),
    ],
)
def test_a_jobs_memory_limit_is_read_from_either_version_of_control_groups(
    tmp_path, groups, limits
):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in (texts | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert list(devices.group_limits(tmp_path)) == [70]
