"""The vLLM engine, run for real. docs/vllm.md says how to do that without a GPU."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import pytest

from data_gen.base.errors import InputError, StageFailed
from data_gen.items import ProbeSettings, probe_prompts
from evals.language_model import Request
from recovery.compute import stops
from recovery.cures.schedule import Meter, Rollouts, encode_example
from recovery.inference.engines import check_engine, load_language_model
from recovery.inference.rollouts import RolloutRule
from recovery.inference.vllm_server import ServerEngine, claimed_server
from recovery.steps.grpo import vllm_rollouts
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.settings import Compute, Lora
from tests.recovery.inference.vllm_kit import (
    COMPUTE,
    GRPO,
    NEEDS_VLLM,
    PROBLEMS,
    schedule,
    training_run,
)
from tests.recovery.training_kit import stored_weights

pytestmark = NEEDS_VLLM

STEPS = 4


class Study:
    """Runs GRPO on the subject, and keeps what the engine was asked and what it answered."""

    def __init__(self, subject, folder):
        self.subject, self.folder = subject, folder
        rollouts = Rollouts(GRPO.group_size, GRPO.spare_tokens)
        self.schedule = schedule(STEPS, GRPO.problems_per_step, rollouts, seed=0)

    def train(self, name, **changes):
        from recovery.cures.stages import posttrain
        from recovery.inference.vllm_engine import LocalEngine

        run = replace(training_run(self.subject, self.folder / name), engine="vllm", **changes)
        kind = ServerEngine if run.compute.vllm_servers else LocalEngine
        generate, steps = kind.generate, []

        def watched(engine, draws):
            samples = generate(engine, draws)
            steps.append([(draw.prompt, one.ids) for draw, one in zip(draws, samples, strict=True)])
            return samples

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(kind, "generate", watched)
            facts = posttrain(run, self.schedule, GRPO)
        rows = [json.loads(line) for line in (run.out / "metrics.jsonl").read_text().splitlines()]
        return {"facts": facts, "rows": rows, "steps": steps, "model": run.out / "model"}


@pytest.fixture(scope="module")
def study(subject, tmp_path_factory):
    return Study(subject, tmp_path_factory.mktemp("grpo"))


@pytest.fixture(scope="module")
def unbroken(study):
    return study.train("unbroken")


def distance(one, other):
    one, other = stored_weights(one), stored_weights(other)
    return max((one[name].float() - other[name].float()).abs().max().item() for name in one)


def largest_gap(result):
    return max(row["engine_gap"] for row in result["rows"])


def test_the_probe_agrees_with_transformers_on_both_arms(subject):
    prompts = probe_prompts(PROBLEMS, ProbeSettings(items=40, shots=2))
    requests = [Request(prompt.text, prompt.candidates) for prompt in prompts]
    # Between two examples, a model first writes a blank line.
    requests += [Request(one.prompt.split("\n\n")[0], [" 1"]) for one in requests[:12]]
    seen = []
    for arm in (subject, subject.parent / "comparator"):
        plain = load_language_model(arm, "fp32", "transformers")
        fast = load_language_model(arm, "fp32", "vllm", COMPUTE)
        for limit in (24, 3):
            done = []
            expected = plain.respond(requests, limit, lambda _: None)
            assert fast.respond(requests, limit, done.append) == expected
            assert len(done) == len(requests)
            seen += expected
        bare = [Request(requests[0].prompt, [])]
        assert fast.respond(bare, 24, done.append) == plain.respond(bare, 24, done.append)
        assert done[-2:] == bare * 2
        documents = ["Ala ma 12 kotów.\nA: 5"]
        assert fast.bits_per_byte(documents, 64) == plain.bits_per_byte(documents, 64)
        del fast
    assert len({one.completion for one in seen}) > 20
    assert {one.cut_off for one in seen} == {False, True}
    assert any(one.completion.startswith("\n") and one.completion.strip() for one in seen)


def test_rollouts_follow_the_updated_weights(subject, unbroken):
    assert distance(subject, unbroken["model"]) > 1e-3
    assert largest_gap(unbroken) < 1e-4


def test_rollouts_stop_at_a_line_end_and_are_counted(subject, study, unbroken):
    vocabulary = Vocabulary.load(subject)
    cost, rule = study.schedule.cost(Meter(vocabulary)), RolloutRule(vocabulary, vocabulary.size)
    rollouts = [rollout for step in unbroken["steps"] for rollout in step]
    assert [prompt for prompt, _ in rollouts[:: GRPO.group_size]] == [
        vocabulary.encode(example.prompt) for example in study.schedule.examples
    ]
    # The engine writes past the end of a line, and the trainer cuts the rest off.
    written, rollouts = rollouts, []
    for prompt, ids in written:
        rollouts.append((prompt, ids[: rule.length(ids, cost.completion_limit)]))
    assert rollouts != written
    limits = [
        cost.limit(len(encode_example(example, vocabulary)[1]))
        for example in study.schedule.examples
        for _ in range(GRPO.group_size)
    ]
    for (_, ids), limit in zip(rollouts, limits, strict=True):
        assert len(ids) == limit or (len(ids) < limit and rule.has_ended(ids))
    assert any(vocabulary.decode(ids).endswith("\n") for _, ids in rollouts)
    spent = sum(len(prompt) + len(ids) for prompt, ids in rollouts)
    assert unbroken["facts"]["tokens"] == spent <= cost.tokens


def test_rollouts_differ_within_a_group_and_between_seeds(study, unbroken):
    first = unbroken["steps"][0]
    assert len({tuple(ids) for _, ids in first[: GRPO.group_size]}) > 1
    other = study.train("other-seed", seed=1)["steps"][0]
    assert [prompt for prompt, _ in other] == [prompt for prompt, _ in first]
    assert other != first


def stopped_and_resumed(study, name, **changes):
    def stop(done, total):
        stops.ask(15)

    with stops.handled(), pytest.raises(stops.Stopped):
        study.train(name, progress=stop, **changes)
    return study.train(name, **changes)


def test_a_resumed_run_repeats_an_unbroken_one(study, unbroken):
    resumed = stopped_and_resumed(study, "resumed")
    assert resumed["steps"] == unbroken["steps"][2:]
    assert resumed["facts"] == unbroken["facts"]
    assert distance(resumed["model"], unbroken["model"]) < 1e-6


def test_rollouts_follow_an_adapter_and_its_embeddings_across_a_resume(subject, study):
    lora = Lora(rank=4, train_embeddings=True)
    result = stopped_and_resumed(study, "lora", lora=lora, learning_rate=3e-3)
    before, after = stored_weights(subject), stored_weights(result["model"])
    for name in ("model.embed_tokens.weight", "model.layers.0.mlp.up_proj.weight"):
        assert (before[name] - after[name]).abs().max() > 1e-3
    assert largest_gap(result) < 1e-4


@pytest.mark.parametrize("lora", [None, Lora(rank=4)], ids=["full", "lora"])
def test_an_engine_that_misses_the_updates_stops_the_run(study, monkeypatch, lora):
    from recovery.inference.vllm_engine import LocalEngine

    load = LocalEngine.load_weights

    def load_once(engine, named):
        load(engine, named)
        engine.load_weights = lambda _: None

    monkeypatch.setattr(LocalEngine, "load_weights", load_once)
    with pytest.raises(StageFailed, match=r"disagree at step [2-4]"):
        study.train(f"stale-{bool(lora)}", lora=lora)


def test_an_engine_that_gets_no_weights_stops_the_run_however_small_the_updates(study, monkeypatch):
    from recovery.inference.vllm_engine import LocalEngine

    monkeypatch.setattr(LocalEngine, "load_weights", lambda *_: None)
    with pytest.raises(StageFailed, match="disagree at step 1"):
        study.train("no-weights", precision="bf16", learning_rate=1e-6)


def test_the_engine_has_the_precision_of_the_run_not_the_checkpoint(subject, study, monkeypatch):
    import torch

    from recovery.inference.vllm_engine import LocalEngine

    dtypes, load = set(), LocalEngine.load_weights

    def watched(engine, named):
        dtypes.add(engine.llm.llm_engine.model_config.dtype)
        load(engine, named)

    monkeypatch.setattr(LocalEngine, "load_weights", watched)
    assert stored_weights(subject)["model.norm.weight"].dtype == torch.float32
    assert 1e-4 < largest_gap(study.train("bf16", precision="bf16")) < 0.05
    assert dtypes == {torch.bfloat16}


@contextmanager
def serving(model, log):
    """`vllm serve` on loopback, with the flags of docs/vllm.md."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = (
        f"--host 127.0.0.1 --port {port} --dtype float32 --logprobs-mode processed_logprobs "
        "--skip-tokenizer-init --no-enable-chunked-prefill --max-model-len 2048 "
        "--enforce-eager --gpu-memory-utilization 0.04"
    )
    # The `vllm` command itself fails in the CPU build, which has another package name.
    module = "vllm.entrypoints.openai.api_server"
    command = [sys.executable, "-m", module, "--model", model, *flags.split()]
    environment = os.environ | {"VLLM_SERVER_DEV_MODE": "1", "VLLM_NO_USAGE_STATS": "1"}
    compute = Compute(vllm_servers=[f"http://127.0.0.1:{port}"])
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=environment, stdout=output, stderr=output) as server,
    ):
        try:
            while "Application startup complete" not in log.read_text():
                assert server.poll() is None, log.read_text()
                time.sleep(1)
            yield compute
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def untied(subject, tmp_path_factory):
    """A server on the CPU never updates a tied head."""
    from safetensors.torch import save_file

    folder = shutil.copytree(subject, tmp_path_factory.mktemp("untied") / "model")
    tensors = stored_weights(subject)
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text()) | {"tie_word_embeddings": False}
    (folder / "config.json").write_text(json.dumps(config))
    return Study(folder, folder.parent)


@pytest.fixture(scope="module")
def served(untied):
    with serving(untied.subject, untied.folder / "server.log") as compute:
        yield compute


def test_a_server_gives_the_colocated_run_whatever_it_served_before(untied, served):
    check_engine("vllm", served)
    assert largest_gap(untied.train("lora", compute=served, lora=Lora(rank=4))) < 1e-4
    result = untied.train("served", compute=served)
    assert result["steps"] == untied.train("colocated")["steps"]
    assert distance(untied.subject, result["model"]) > 1e-3
    assert largest_gap(result) < 1e-4


def test_a_server_of_another_precision_or_arm_is_refused_and_a_busy_one_awaited(
    subject, untied, served, tmp_path
):
    with pytest.raises(InputError, match="--dtype bfloat16"):
        check_engine("vllm", served.model_copy(update={"precision": "bf16"}))
    with (
        pytest.raises(InputError, match="vocab_size 512"),
        claimed_server(served.vllm_servers, subject.parent / "comparator", "fp32", tmp_path),
    ):
        pass
    with ExitStack() as first, ExitStack() as second:
        claim = partial(claimed_server, served.vllm_servers, untied.subject, "fp32", tmp_path)
        assert first.enter_context(claim()) is not None
        assert second.enter_context(claim()) is None
        with patch.object(vllm_rollouts, "time") as clock:
            clock.sleep.side_effect = lambda _: first.close()
            untied.train("second", compute=served)
        assert clock.sleep.call_count == 1
