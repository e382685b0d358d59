"""The shipped h51-rescue recipe, scaled down by --set alone."""

import json
import shutil

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from tests.recovery import tiny
from tests.recovery.conftest import Finished

pytestmark = pytest.mark.slow


@pytest.fixture
def run_h51(real_data, tmp_path, cli):
    code = tmp_path / "code.jsonl"
    code.write_text(
        "".join(json.dumps({"content": f"x{n} = {n} * 2\n"}) + "\n" for n in range(500))
    )
    # Each corpus would take seconds to index all of GSM8K.
    screen, rows = tmp_path / "screen.jsonl", (real_data / "gsm8k" / "test.jsonl").read_bytes()
    screen.write_bytes(b"".join(rows.splitlines(keepends=True)[:20]))
    overrides = {
        "corpus.sources.polish.path": real_data / "corpus" / "pl.jsonl",
        "corpus.sources.english.path": real_data / "corpus" / "en.jsonl",
        "corpus.sources.english.exclude": "null",
        "corpus.screen.path": screen,
        "corpus.held_out_bytes": 100,
        "rescue.sources.math.generated": "worksheets",
        "rescue.sources.code.path": code,
        "rescue.steps": 2,
        "pretraining": "{steps: 2, step_tokens: 100, sequence_length: 64}",
        "problems": "{digits: 2, decimals: 0, list_length: 3}",
        "probe": "{items: 4, shots: 0, completion_bytes: 12}",
        "gsm8k": "{items: 2, shots: 1, completion_bytes: 16}",
        "gsm8k.path": real_data / "gsm8k",
        "posttraining": "{budget_tokens: 400, seeds: 1, validation_items: 4}",
        "sft": "{learning_rates: 1e-5, problems_per_step: 2, shots: 0, stem_share: 0}",
        "grpo": "{learning_rates: 1e-5, problems_per_step: 1, group_size: 2, shots: 0}",
        "grpo.stem_share": 0,
        "grpo.signal_groups": 0,
        # Most CPUs only emulate bf16.
        "compute": "{precision: fp32, processes: 1, engine: transformers}",
    }

    def run(base, tokenizer, *flags):
        keys = overrides | {"base": base, "tokenizer": tokenizer}
        sets = [f"--set={key}={value}" for key, value in keys.items()]
        outcome = cli("run", "h51-rescue", "--out", tmp_path / "run", *sets, *flags)
        assert outcome.code == 0, outcome.err
        return Finished(tmp_path / "run")

    return run


def test_h51_rescue_runs_from_end_to_end(run_h51, tmp_path):
    base = tiny.save_model(tmp_path / "base", layers=1)
    config = json.loads((base / "config.json").read_text())
    # A GSM8K prompt takes many tokens of so small a tokenizer.
    (base / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 4096}))
    run = run_h51(base, tiny.save_tokenizer(tmp_path / "new", "sentencepiece", tiny.POLISH))
    report = json.loads((run.root / "report.json").read_text())
    # Random weights know no arithmetic, so no deficit may be found.
    assert report["verdict"] == "no_deficit"
    assert report["rescue"]["with_math_accuracy"] == 0
    assert report["gsm8k"]["methods"]["grpo"]["after"]["items"] == 2
    assert set(report["gsm8k"]["other_models"]) == {"base"}
    assert {"without_math", "with_math"} <= set(report["gsm8k"]["methods"])
    assert "## GSM8K" in (run.root / "report.md").read_text()


def test_both_arms_train_with_the_two_real_tokenizers(run_h51, real_data, tmp_path):
    """Every stage that loads Qwen's tokenizer takes seconds, so each kind of stage runs once."""
    qwen = tmp_path / "qwen"
    shutil.copytree(real_data / "tokenizers" / "qwen2.5", qwen, copy_function=shutil.copyfile)
    qwen.chmod(0o755)
    shape = {"hidden_size": 8, "intermediate_size": 16, "num_attention_heads": 2}
    config = AutoConfig.from_pretrained(
        qwen, **shape, num_hidden_layers=1, layer_types=["full_attention"]
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(qwen)
    stages = ("transplant", "pretrain", "grpo", "sft.subject.0", "probe.grpo")
    run = run_h51(qwen, real_data / "tokenizers" / "apt4", *(f"--only={one}" for one in stages))
    assert run.read("pretrain.comparator", "training.json")["tokens"] == 200
    assert run.read("pretrain.subject", "training.json")["tokens"] < 200
    assert run.read("transplant", "model/transplant.json")["routes"]["byte_twin"] == 94
    for arm, rows in (("subject", 32_000), ("comparator", 151_936)):
        model = AutoModelForCausalLM.from_pretrained(run.stage(f"grpo.{arm}.0") / "model")
        assert model.lm_head.weight.shape[0] == rows
        assert run.read(f"probe.grpo.{arm}.0", "scores.json")["prompts"] == 12
