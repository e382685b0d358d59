"""What a first launch on a GPU node would meet, with stand-ins that a CPU can show."""

import gc
import json
import os
import shutil
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import recovery
from recovery.compute import devices
from recovery.cures.schedule import Schedule
from recovery.cures.stages import posttrain
from recovery.inference.vllm_server import weights_folder
from recovery.machine import hardware
from recovery.packing import attention
from recovery.packing.tree import TokenTree
from recovery.recipe.loader import load_recipe
from recovery.running import runner
from recovery.running.index import Index
from recovery.steps.sft import Sft
from recovery.tokens.vocabulary import Vocabulary
from recovery.training import supervised
from recovery.training.models import load_model
from tests.recovery import tiny
from tests.recovery.conftest import SMALL
from tests.recovery.training_kit import training_run

pytestmark = pytest.mark.slow


def without(run, *names):
    hashes = {name: run.read(name, "manifest.json")["output_hash"] for name in names}
    for name in names:
        shutil.rmtree(run.stage(name))
    return hashes


def test_a_study_finishes_offline_when_transformers_chooses_kernels_for_cuda(copy):
    hashes = without(copy, "pretrain.subject", "sft.subject.0", "grpo.subject.0", "probe.subject")
    code = (
        "import recovery, sys; from transformers.integrations import hub_kernels; "
        "hub_kernels.get_device_type = lambda *_: 'cuda'; "
        "recovery.run(sys.argv[1], out=sys.argv[2])"
    )
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "USE_HUB_KERNELS": "YES"}
    ran = subprocess.run(
        [sys.executable, "-c", code, SMALL, copy.root], env=environment, capture_output=True
    )
    assert ran.returncode == 0, ran.stderr[-3000:]
    assert all(copy.read(name, "manifest.json")["outputs"] for name in hashes)


def test_a_worker_restores_weights_and_probes_them_beside_the_users_own_modules(
    copy, tmp_path, monkeypatch
):
    for name in ("evals", "data_gen", "datasets"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    monkeypatch.chdir(tmp_path)
    recovery.trim(copy.root)
    without(copy, "probe.grpo.comparator.0")
    recovery.run(
        SMALL, out=copy.root, overrides={"compute.processes": 2}, only="probe.grpo.comparator.0"
    )
    logged = {path.name.rpartition("-")[0] for path in (copy.root / "logs").glob("*.log")}
    assert logged == {"grpo.comparator.0", "probe.grpo.comparator.0"}
    assert len(list(copy.root.glob("stages/grpo.comparator.0-*/**/*.safetensors"))) == 2
    assert not list(copy.root.glob("stages/sft.comparator.0-*/**/*.safetensors"))
    ran = subprocess.run(
        [sys.executable, "-m", "recovery", "status", copy.root], capture_output=True
    )
    assert ran.returncode == 0, ran.stderr[-3000:]
    hidden = subprocess.run(
        [sys.executable, "-c", "import recovery; recovery.run"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert "evals.py hides" in hidden.stderr


@pytest.mark.parametrize(
    ("cuda", "remedy"), [("13.0", "driver 535.1"), (None, "build for the CPU")]
)
def test_a_gpu_that_torch_cannot_use_is_an_error(
    unusable_gpu, monkeypatch, tmp_path, cli, cuda, remedy
):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    model = tiny.save_model(tmp_path / "model")
    for command in (("run", SMALL), ("plan", SMALL), ("probe", model, "--items=4")):
        outcome = cli(*command, "--out", tmp_path / "out")
        assert (outcome.code, remedy in outcome.err) == (2, True)
    assert not (tmp_path / "out").exists()
    assert cli("run", SMALL, "--out", tmp_path / "out", "--only", "prompts").code == 0
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert devices.device() == "cpu"


def test_gpus_that_only_nvml_counts_are_an_error_too(fresh_device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    with pytest.raises(recovery.InputError, match="has a GPU"):
        devices.device()


def test_only_one_file_asks_whether_there_is_a_gpu():
    sources = Path(recovery.__file__).parent.rglob("*.py")
    assert [p.name for p in sources if "cuda.is_available" in p.read_text()] == ["devices.py"]


def test_a_gpu_never_gets_cudnn_attention(fresh_device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    torch.backends.cuda.enable_cudnn_sdp(True)
    assert devices.device() == "cuda"
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize("window", [None, 4])
def test_no_query_is_hidden_from_every_key(tmp_path, monkeypatch, window):
    model = load_model(tiny.save_model(tmp_path, "mistral", sliding_window=window))
    tree, masks = TokenTree(), []
    for start, length in enumerate((33, 64, 47, 40)):
        tree.extend([], [start, *range(length - 1)])
    attend = attention.scaled_dot_product_attention

    def spy(query, key, value, mask=None, **options):
        masks.append(mask)
        return attend(query, key, value, mask, **options)

    monkeypatch.setattr(attention, "scaled_dot_product_attention", spy)
    model(**tree.take_all().inputs())
    assert masks[0].shape[0] == 4
    assert all((mask.amax(-1) == 0).all() for mask in masks)


@pytest.mark.parametrize("missing", ["compiler", "headers"])
def test_training_on_a_gpu_needs_tritons_compiler_before_it_starts(monkeypatch, tmp_path, missing):
    monkeypatch.setattr(hardware, "on_gpu", lambda: True)
    find = hardware.importlib.util.find_spec
    monkeypatch.setattr(
        hardware.importlib.util, "find_spec", lambda n, *a: find("os" if n == "triton" else n, *a)
    )
    monkeypatch.setenv("CC", "no-such-compiler" if missing == "compiler" else sys.executable)
    monkeypatch.setattr("sysconfig.get_path", lambda *_: str(tmp_path))
    message = "no no-such-compiler" if missing == "compiler" else "Python.h is missing"
    with pytest.raises(recovery.InputError, match=message):
        recovery.run(SMALL, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_stages_weights_are_gone_before_the_next_stage_starts(copy, monkeypatch):
    without(copy, "sft.subject.0", "sft.comparator.0")
    earlier, alive, load = [], [], supervised.load_trainable

    def noted(*arguments):
        alive.append([one() is not None for one in earlier])
        model = load(*arguments)
        earlier.append(weakref.ref(next(model.parameters())))
        return model

    monkeypatch.setattr(supervised, "load_trainable", noted)
    gc.disable()
    try:
        recovery.run(SMALL, out=copy.root, only="sft")
    finally:
        gc.enable()
    assert alive == [[], [False]]


def test_a_node_that_does_not_yet_see_a_manifest_leaves_the_report_and_the_index(copy):
    before = {name: (copy.root / name).read_bytes() for name in ("study.json", "report.json")}
    manifest = copy.stage("sft.subject.0") / "manifest.json"
    manifest.rename(manifest.with_name("unseen"))
    Index(*runner.open_run(load_recipe(SMALL), copy.root)).publish()
    assert json.loads((copy.root / "study.json").read_bytes()) == json.loads(before["study.json"])
    assert (copy.root / "report.json").read_bytes() == before["report.json"]


def test_a_stage_that_was_deleted_and_came_out_otherwise_moves_the_report_aside(copy):
    index = json.loads((copy.root / "study.json").read_text())
    index["output_hashes"]["probe.subject"] = "what the deleted stage had given"
    (copy.root / "study.json").write_text(json.dumps(index))
    without(copy, "probe.subject")
    assert len(recovery.run(SMALL, out=copy.root)["record"]["earlier_verdicts"]) == 1


def test_auto_leaves_the_probe_to_transformers_and_its_first_choice_stands(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "available_engine", lambda: "vllm")

    def engines():
        study, outputs = runner.open_run(load_recipe(SMALL, ["compute.engine=auto"]), tmp_path)
        outputs.pins.save()
        return [study.stages[n].settings["engine"] for n in ("grpo.subject.0", "probe.subject")]

    assert engines() == engines() == ["vllm", "transformers"]
    monkeypatch.setattr(runner, "available_engine", lambda: "transformers")
    assert engines() == ["vllm", "transformers"]


@pytest.mark.skipif(not Path("/dev/shm").is_dir(), reason="needs shared memory")
def test_a_server_on_this_machine_gets_its_weights_through_memory(tmp_path):
    folder = weights_folder("http://127.0.0.1:1", tmp_path, 100)
    folder.rmdir()
    assert folder.parent == Path("/dev/shm")
    assert weights_folder("http://127.0.0.1:1", tmp_path, 10**18) == tmp_path
    assert weights_folder("http://node2.invalid:1", tmp_path, 100) == tmp_path


def test_stochastic_rounding_keeps_an_update_that_bf16_would_round_away(small, tmp_path):
    arm, start = small.stage("pretrain.subject") / "model", tmp_path / "start"
    AutoModelForCausalLM.from_pretrained(arm, dtype=torch.bfloat16).save_pretrained(start)
    Vocabulary.load(arm).save(start)
    schedule = Schedule.load(small.stage("schedule.sft.0"))

    def weights(folder):
        tensors = load_file(folder / "model.safetensors")
        return torch.cat([tensors[name].double().flatten() for name in sorted(tensors)])

    def update(name, rate=3e-6, **options):
        posttrain(
            training_run(start, tmp_path / name, learning_rate=rate, **options), schedule, Sft()
        )
        return weights(tmp_path / name / "model") - weights(start)

    exact = update("exact")
    kept = update("rounded", precision="bf16") @ exact / (exact @ exact)
    assert kept.item() == pytest.approx(1, abs=0.15)
    assert not update("still", 1e-30, precision="bf16").any()
