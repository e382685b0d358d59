"""`doctor`, and its short form before a study's first GPU stage. Checks are broken on purpose."""

import json
import shutil
from dataclasses import asdict

import pytest
import torch

import recovery
from data_gen.base.leases import Leases
from recovery.diagnosis import doctor as examination
from recovery.machine import fast_paths, preflight
from recovery.machine.checks import Check, Workload, attempt, run_apart
from recovery.machine.small_runs import SmallRuns
from recovery.models.known_shapes import QWEN_1_5B
from recovery.packing import attention
from recovery.packing.reader import Reader
from recovery.training.settings import Compute
from tests.recovery import tiny
from tests.recovery.conftest import SMALL

pytestmark = pytest.mark.slow

FAST = ("probe", "supervised", "grpo")


def by_name(result):
    return {check["name"]: check for check in result["checks"]}


def test_it_passes_here_and_plan_then_uses_its_speeds(tmp_path, cli, monkeypatch):
    overrides = ["posttraining.methods=sft"]
    outcome = cli("doctor", SMALL, "--out", tmp_path, "--json", f"--set={overrides[0]}")
    checks = by_name(json.loads(outcome.out))
    assert outcome.code == 0
    skipped = {name for name, check in checks.items() if check["status"] == "skipped"}
    assert skipped == {
        "driver",
        "gpu",
        "compiler",
        "kernels",
        "two ranks",
        "vllm",
        *preflight.GPU_PATH_CHECKS,
    }
    assert [path.name for path in tmp_path.iterdir()] == ["doctor.json"]
    stages = recovery.plan(SMALL, out=tmp_path, overrides=overrides)["stages"]
    (sft,) = (stage for stage in stages if stage["name"] == "sft.subject.0")
    figures = checks["speed of sft"]["figures"]
    assert sft["seconds"] == pytest.approx(3 + 6000 / figures["tokens_per_second"])
    assert sft["memory_bytes"] == figures["peak_bytes"]
    other = recovery.plan(SMALL, out=tmp_path, overrides=["compute.micro_batch_tokens=99"])
    assert "doctor" not in other["time_assumption"]


@pytest.fixture
def no_models(monkeypatch):
    """Leaves out the checks that run a model, which have tests of their own."""
    skip = lambda names, **_: [Check(name, "skipped", "") for name in names]  # noqa: E731
    monkeypatch.setattr(examination, "run_apart", skip)


def failure(cli, tmp_path, *arguments):
    outcome = cli("doctor", SMALL, "--out", tmp_path, *arguments)
    saved = json.loads((tmp_path / "doctor.json").read_text())
    failed = {c["name"]: c["remedy"] for c in saved["checks"] if c["status"] == "failed"}
    assert outcome.code == 1
    assert all(remedy in outcome.out for remedy in failed.values())
    return failed


def test_an_old_driver_fails(unusable_gpu, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    failed = failure(cli, tmp_path / "out")
    assert failed.keys() == {"device", "driver"}
    assert "Update the driver" in failed["driver"]


@pytest.mark.parametrize(
    ("compiler", "remedy"), [("no-such", "set CXX"), ("false", "whole tool chain")]
)
def test_a_missing_or_broken_compiler_fails(
    no_models, cli, tmp_path, monkeypatch, compiler, remedy
):
    monkeypatch.setenv("CXX", compiler)
    assert remedy in failure(cli, tmp_path, "--set=compute.kernels=compile")["compiler"]


def test_locks_that_do_not_hold_fail(no_models, cli, tmp_path, monkeypatch):
    take = Leases.try_take
    monkeypatch.setattr(
        Leases, "try_take", lambda self, path: take(self, path.with_name("private"))
    )
    assert "another file system" in failure(cli, tmp_path)["locks"]


def test_too_little_disk_fails(no_models, cli, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=10**5)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "keep_weights=needed" in failure(cli, tmp_path)["disk"]


def test_h51_is_examined_without_a_download(no_models, tmp_path, monkeypatch):
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("it used the network"))
    found = recovery.doctor("h51", out=tmp_path)
    assert found["model_type"] == "qwen2"
    assert "1,543,714,304 parameters" in by_name(found)["speed of grpo"]["detail"]


def test_a_users_file_of_that_name_is_not_replaced(tmp_path, cli):
    (tmp_path / "doctor.json").write_text('{"mine": 1}')
    assert cli("doctor", "--out", tmp_path).code == 2
    assert (tmp_path / "doctor.json").read_text() == '{"mine": 1}'


def small_runs(folder, config=QWEN_1_5B, **compute):
    return SmallRuns(Workload(config=config, compute=Compute(**compute)), folder)


@pytest.mark.parametrize("path", FAST)
def test_in_bf16_a_fast_path_passes_and_one_that_leaks_fails(tmp_path, monkeypatch, path):
    runs = small_runs(tmp_path, QWEN_1_5B | {"head_dim": 32}, precision="bf16")
    assert attempt(path, lambda: getattr(fast_paths, path)(runs)).status == "passed"
    attend = attention.scaled_dot_product_attention
    leaking = lambda q, k, v, *_, is_causal=False, **options: attend(q, k, v, **options)  # noqa: E731
    monkeypatch.setattr(attention, "scaled_dot_product_attention", leaking)
    found = attempt(path, lambda: getattr(fast_paths, path)(runs))
    assert found.status == "failed"
    assert "does not explain" in found.detail
    assert f"Add {path} to compute.plain_paths" in found.remedy


def test_gradients_that_are_not_finite_fail(tmp_path, monkeypatch):
    attend = attention.scaled_dot_product_attention

    def at_one_length(query, *more, **options):
        out = attend(query, *more, **options)
        if out.requires_grad and more[0].shape[2] % 128 == 64:
            out.register_hook(lambda gradient: gradient * torch.nan)
        return out

    monkeypatch.setattr(attention, "scaled_dot_product_attention", at_one_length)
    assert attempt("", lambda: fast_paths.supervised(small_runs(tmp_path))).status == "failed"


@pytest.mark.parametrize("family", ["gpt2", "mistral", "qwen3", "gemma2", "gpt_neox"])
def test_the_small_model_is_of_the_recipes_family(tmp_path, family):
    runs = small_runs(tmp_path, tiny.model(family, 300).config.to_dict())
    assert len(runs.probe(runs.compute())) == len(runs.examples)
    assert json.loads((runs.model / "config.json").read_text())["model_type"] == family


def break_children(folder, monkeypatch, code):
    (folder / "sitecustomize.py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", str(folder))


def test_a_check_that_kills_its_process_fails(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_" + "s3cret" * 6)
    code = "import os; print('last words', os.environ['HF_TOKEN'], flush=True); os._exit(9)"
    break_children(tmp_path, monkeypatch, code)
    found = run_apart(["gpu", "vllm"], small_runs(tmp_path).workload, tmp_path)
    assert [(one.name, one.status) for one in found] == [("gpu", "failed"), ("vllm", "failed")]
    assert "status 9. It last wrote: last words" in found[0].detail
    assert "s3cret" not in found[0].detail


def test_on_a_node_a_check_sees_one_gpu_and_only_the_check_of_the_gpus_sees_all(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")
    monkeypatch.setattr("recovery.machine.checks.visible_gpus", lambda: ("4", "5", "6"))
    code = "import os; print(os.environ['CUDA_VISIBLE_DEVICES'], flush=True); os._exit(9)"
    break_children(tmp_path, monkeypatch, code)
    found = run_apart(["gpu", "plain paths"], small_runs(tmp_path).workload, tmp_path)
    assert [one.detail.split()[-1] for one in found] == ["4,5,6", "4"]


def test_a_wrong_decoder_fails_grpo_too(tmp_path, monkeypatch):
    logits = Reader.logits
    monkeypatch.setattr(
        Reader, "logits", lambda *given: ((nodes, one.flip(-1)) for nodes, one in logits(*given))
    )
    assert "does not explain" in attempt("", lambda: fast_paths.grpo(small_runs(tmp_path))).detail


def test_a_gradient_of_the_wrong_scale_fails(tmp_path, monkeypatch):
    attend = attention.scaled_dot_product_attention
    runs, backward = small_runs(tmp_path), torch.Tensor.backward
    is_fast = []
    noting = lambda *a, **k: is_fast.append(1) or attend(*a, **k)  # noqa: E731
    monkeypatch.setattr(attention, "scaled_dot_product_attention", noting)

    def doubled(loss, **options):
        backward(loss * (2 if is_fast else 1), **options)
        is_fast.clear()

    monkeypatch.setattr(torch.Tensor, "backward", doubled)
    assert "by 1 of its length" in attempt("", lambda: fast_paths.supervised(runs)).detail


def test_a_study_on_a_gpu_does_without_a_fast_path_that_disagrees(copy, tmp_path, monkeypatch, cli):
    code = "from recovery.packing import reader; reader.Reader.logits = None"
    break_children(tmp_path, monkeypatch, code)
    monkeypatch.setattr(preflight, "on_gpu", lambda: True)
    monkeypatch.setattr("recovery.packing.reader.Reader.logits", None)
    before = copy.read("probe.subject", "results.jsonl")
    shutil.rmtree(copy.stage("probe.subject"))
    outcome = cli("run", SMALL, "--out", copy.root)
    assert outcome.code == 0, outcome.err
    assert "`fast probe` is not used" in outcome.err
    assert "`fast supervised` is not used" not in outcome.err
    assert "gpu_paths: null" in (copy.root / "recipe.yaml").read_text()
    after = copy.read("probe.subject", "results.jsonl")
    assert [row["completion"] for row in after] == [row["completion"] for row in before]


def test_the_short_checks_run_once_and_a_broken_plain_path_stops_the_study(copy, monkeypatch):
    outcomes = [Check("plain paths", "failed", "No kernel image.", "Get another torch.")]
    asked = []
    monkeypatch.setattr(preflight, "on_gpu", lambda: True)
    monkeypatch.setattr(preflight, "run_apart", lambda *given: asked.append(given) or outcomes)
    shutil.rmtree(copy.stage("probe.subject"))
    with pytest.raises(recovery.StageFailed, match=r"No kernel image\. Get another torch"):
        recovery.run(SMALL, out=copy.root)
    outcomes[0] = Check(**asdict(outcomes[0]) | {"status": "passed"})
    for _ in range(2):
        recovery.run(SMALL, out=copy.root)
        shutil.rmtree(copy.stage("probe.subject"))
    assert len(asked) == 2
