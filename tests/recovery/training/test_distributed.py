"""Two real DeepSpeed ranks on the CPU, against one process."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from transformers import AutoConfig, AutoModelForCausalLM

import recovery
from recovery.compute.children import child_environment, free_port, module_command
from recovery.machine.random_models import write_small_model
from recovery.machine.separate_process import run_apart
from recovery.machine.workload import Workload
from recovery.models.known_shapes import QWEN_1_5B
from recovery.recipe.shipped import RECIPES
from recovery.training.models import load_model
from recovery.training.settings import Compute
from tests.recovery.conftest import SMALL, Finished
from tests.recovery.repair_kit import QUICK, write_texts
from tests.recovery.training_kit import metrics, share_of_update_apart, weight_distance

pytestmark = [
    pytest.mark.distributed,
    pytest.mark.skipif(sys.platform != "linux", reason="DeepSpeed needs Linux"),
]

# This maps each stage to the one whose model it starts from.
TRAINED = {
    "pretrain.comparator": "base",
    "sft.subject.0": "pretrain.subject",
    "grpo.subject.0": "pretrain.subject",
}
OVERRIDES = [
    # Without a sweep, the subject's stages do not depend on the comparator's.
    "sft.learning_rates=1e-3",
    # The middle group lies on both ranks.
    "grpo={learning_rates: 1e-3, problems_per_step: 3, group_size: 16, shots: 0, stem_share: 0}",
    # The line above has replaced the section that turned the signal check off.
    "grpo.signal_groups=0",
]


def copy_without(small, tmp_path, stages):
    shutil.copytree(small.root, tmp_path / "run")
    run = Finished(tmp_path / "run")
    for name in stages:
        shutil.rmtree(run.stage(name))
    return run


def assert_matches_one_process(run, small, name):
    assert run.read(name, "manifest.json")["cost"]["processes"] == 2
    models = (run.stage(name), small.stage(name), small.stage(TRAINED[name]))
    assert share_of_update_apart(*(stage / "model" for stage in models)) < 2e-3
    for row, expected in zip(metrics(run.stage(name)), metrics(small.stage(name)), strict=True):
        assert row == pytest.approx(expected, rel=1e-3, abs=1e-6)


def rank_environment():
    """Return the environment of a rank that runs a module of the tests."""
    return child_environment(1) | {"PYTHONPATH": str(Path(__file__).parents[3])}


def accelerate_launch(run, config, *arguments):
    # accelerate puts the working folder on the ranks' path.
    (run.root.parent / "evals.py").write_text("raise SystemExit('the wrong module')")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    ran = subprocess.run(
        [
            *(sys.executable, "-m", "accelerate.commands.launch", "--num_processes=2"),
            f"--config_file={RECIPES / 'accelerate' / config}.yaml",
            f"--main_process_port={free_port()}",
            *("-m", "recovery", "run", SMALL, "--out", run.root, *arguments),
        ],
        env=os.environ | {"PATH": path, "OMP_NUM_THREADS": "1"},
        cwd=run.root.parent,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert ran.returncode == 0, ran.stderr[-5000:]


@pytest.fixture(scope="module")
def alone(small, tmp_path_factory):
    run = copy_without(small, tmp_path_factory.mktemp("alone"), [])
    recovery.run(SMALL, out=run.root, overrides=OVERRIDES, only=["sft.subject.0", "grpo.subject.0"])
    mixed = [row["mixed_groups"] for row in metrics(run.stage("grpo.subject.0"))]
    assert sum(share > 0 for share in mixed) >= 2
    return run


@pytest.mark.parametrize("config", ["zero2", "zero3"])
def test_all_three_stages_train_on_two_ranks(alone, tmp_path, config):
    run = copy_without(alone, tmp_path, TRAINED)
    sets = [f"--set={one}" for one in (*OVERRIDES, "compute.micro_batch_tokens=200")]
    accelerate_launch(run, config, *sets, *(f"--only={name}" for name in TRAINED))
    for name in TRAINED:
        # For GRPO that covers the rollouts too, and the budget's count over both ranks.
        assert_matches_one_process(run, alone, name)
        assert metrics(run.stage(name))[-1]["tokens"] == metrics(alone.stage(name))[-1]["tokens"]
        _, loading = AutoModelForCausalLM.from_pretrained(
            run.stage(name) / "model", output_loading_info=True
        )
        assert not loading["missing_keys"]
    grpo = run.stage("grpo.subject.0")
    assert weight_distance(grpo / "checkpoints" / "1", grpo / "model") > 1e-4


def test_the_run_launches_lora_in_bf16_on_zero3_and_short_stages_side_by_side(small, tmp_path):
    run = copy_without(small, tmp_path, [])
    overrides = {
        "miniature": None,
        "posttraining.methods": "grpo",
        "posttraining.budget_tokens": 20_000,
        "posttraining.checkpoints": 0,
        "posttraining.lora": {"rank": 2},
        "grpo.learning_rates": 1e-2,
        "compute": {"processes": 2, "posttraining_processes": 2, "accelerate_config": "zero3"},
        "compute.precision": "bf16",
    }
    arms = {arm: small.stage(f"pretrain.{arm}") / "model" for arm in ("subject", "comparator")}
    only = ["grpo.subject.0", "probe.subject", "probe.comparator"]
    recovery.run(SMALL, out=run.root, overrides=overrides, only=only, **arms)
    assert [run.read(name, "manifest.json")["cost"]["processes"] for name in only] == [2, 1, 1]
    before = AutoModelForCausalLM.from_pretrained(
        arms["subject"],
    ).state_dict()
    after = load_model(run.stage(only[0]) / "model").state_dict()
    changed = {name.split(".")[-2] for name in before if not before[name].equal(after[name])}
    assert changed == {f"{part}_proj" for part in ("q", "k", "v", "o", "gate", "up", "down")}


def test_a_dead_rank_and_a_stop_signal_both_resume_to_the_result_of_one_process(small, tmp_path):
    name = "pretrain.comparator"
    overrides = ["pretraining.steps=30", "pretraining.learning_rate=1e-4"]
    alone = copy_without(small, tmp_path / "alone", [])
    recovery.run(SMALL, out=alone.root, overrides=overrides, only=name)
    run = copy_without(alone, tmp_path, [name])
    overrides += ["compute.processes=2", "compute.checkpoint_minutes=0"]
    command = [sys.executable, "-m", "recovery", "run", SMALL, "--out", run.root, "--only", name]
    command += [f"--set={override}" for override in overrides]

    def last_checkpoint():
        markers = run.root.glob("stages/*.partial/work/checkpoint-*/whole.json")
        return max((int(marker.parent.name.split("-")[1]) for marker in markers), default=0)

    def interrupted(harm):
        start = last_checkpoint()
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            while last_checkpoint() <= start:
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.02)
            harm(psutil.Process(process.pid))
            return process.wait(timeout=300), process.stderr.read()

    code, message = interrupted(lambda parent: parent.children()[0].children()[-1].kill())
    assert code == 1
    assert f"{name}: one of its processes died" in message
    code, message = interrupted(lambda parent: parent.send_signal(signal.SIGUSR1))
    assert code == 128 + signal.SIGUSR1
    assert "Run the same command to resume" in message
    assert 2 <= last_checkpoint() < 30
    assert list(run.root.glob("stages/*.partial/work/checkpoint-*/*/*zero_pp_rank_1*"))
    subprocess.run(command, check=True)
    assert_matches_one_process(run, alone, name)


def test_doctor_stops_and_resumes_two_ranks(tmp_path):
    compute = Compute(precision="bf16", posttraining_processes=2)
    workload = Workload(config=QWEN_1_5B | {"head_dim": 32}, compute=compute)
    write_small_model(tmp_path / "small", workload.config)
    (found,) = run_apart(["two ranks"], workload, tmp_path, (2, RECIPES / "accelerate/zero2.yaml"))
    assert (found.status, found.figures) == ("passed", {"resume_gap": 0}), found.detail


def test_in_bf16_ranks_sum_gradients_in_fp32_and_keep_small_updates(tmp_path):
    write_small_model(tmp_path / "small", QWEN_1_5B | {"head_dim": 32})
    for config in ("zero2", "zero3"):
        command = module_command(
            "tests.recovery.training.bf16_ranks", 2, RECIPES / f"accelerate/{config}.yaml"
        )
        environment = rank_environment()
        ran = subprocess.run([*command, tmp_path], env=environment, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr[-5000:]
        found = json.loads((tmp_path / "found.json").read_text())
        assert found["sums"] == ["torch.float32"] * 2
        assert found["patience_minutes"] == 30
        assert found["kept"] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("config", ["zero2", "zero3"])
def test_a_repairs_phases_give_two_ranks_the_model_of_one(small, tmp_path, config):
    problems = {"problems_per_step": 2, "shots": 1, "stem_share": 0, "learning_rates": 1e-3}
    # A repair refuses the settings of a step that is none of its phases.
    quick = {key: value for key, value in QUICK.items() if not key.startswith("text.")}
    overrides = quick | {
        "repair.phases": {"distillation": 1, "sft": 1, "grpo": 2},
        "distillation": problems
        | {"step_tokens": 300, "sampled_share": 0.3, "table_learning_rate": 3e-3, "untie": True},
        "sft": problems | {"replay_share": 0.5},
        "grpo": problems | {"group_size": 2, "replay_share": 0.3, "kl_weight": 0.5},
        "grpo.signal_groups": 0,
    }
    given = {
        "original": small.stage("base") / "model",
        "text": write_texts(tmp_path),
        "budget_tokens": 6000,
    }
    one, two = Finished(tmp_path / "one"), Finished(tmp_path / "two")
    recovery.repair(small.stage("transplant") / "model", one.root, overrides=overrides, **given)
    ranks = {
        "compute.processes": 2,
        "compute.posttraining_processes": 2,
        "compute.accelerate_config": config,
    }
    names = [f"train.{name}" for name in overrides["repair.phases"]]
    for name in reversed(names):
        shutil.rmtree(two.root, ignore_errors=True)
        shutil.copytree(one.root, two.root)
        shutil.rmtree(two.stage(name))
        recovery.run(one.root / "recipe.yaml", out=two.root, overrides=ranks, only=name)
        assert two.read(name, "manifest.json")["cost"]["processes"] == 2
        assert weight_distance(two.stage(name) / "model", one.stage(name) / "model") < 2e-4
        for row, expected in zip(metrics(two.stage(name)), metrics(one.stage(name)), strict=True):
            assert row == pytest.approx(expected, rel=2e-3, abs=1e-5)


def test_ranks_exit_cleanly_right_after_an_exchange():
    command = module_command("tests.recovery.training.exiting_ranks")
    launch = {"MASTER_ADDR": "127.0.0.1", "WORLD_SIZE": "2"}
    # The abort is a race, so it gets several chances. It shows most often without DeepSpeed.
    for _ in range(3):
        environment = rank_environment() | launch
        processes = [
            subprocess.Popen(command, env=environment | {"RANK": rank, "LOCAL_RANK": rank})
            for rank in "01"
        ]
        try:
            assert [process.wait(timeout=120) for process in processes] == [0, 0]
        finally:
            for process in processes:
                process.kill()


def test_a_zero3_rank_never_holds_the_whole_model_while_it_loads(tmp_path):
    sizes = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 16}
    heads = {"num_attention_heads": 8, "num_key_value_heads": 8, "vocab_size": 1000}
    for name, own in (("large", sizes), ("small", dict.fromkeys(sizes, 16))):
        config = AutoConfig.for_model("llama", tie_word_embeddings=True, **own, **heads)
        AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / name)
    command = module_command(
        "tests.recovery.training.loading_ranks", 2, RECIPES / "accelerate/zero3.yaml"
    )
    environment = rank_environment()
    ran = subprocess.run([*command, tmp_path], env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr[-5000:]
    found = json.loads((tmp_path / "found.json").read_text())
    assert found["is_equal"] and max(found["shares"]) < 0.7, found
