"""The shipped h51-rescue recipe, scaled down by --set alone, with the two real tokenizers."""

import json
import shutil

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from tests.recovery.conftest import Finished

pytestmark = pytest.mark.slow


def small_qwen(real_data, folder):
    shutil.copytree(real_data / "tokenizers" / "qwen2.5", folder, copy_function=shutil.copyfile)
    folder.chmod(0o755)
    shape = {"hidden_size": 8, "intermediate_size": 16, "num_attention_heads": 2}
    config = AutoConfig.from_pretrained(
        folder, **shape, num_hidden_layers=1, layer_types=["full_attention"]
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


def test_h51_rescue_runs_from_end_to_end(real_data, tmp_path, cli):
    code = tmp_path / "code.jsonl"
    code.write_text(
        "".join(json.dumps({"content": f"x{n} = {n} * 2\n"}) + "\n" for n in range(500))
    )
    overrides = {
        "base": small_qwen(real_data, tmp_path / "qwen"),
        "tokenizer": real_data / "tokenizers" / "apt4",
        "corpus.sources.polish.path": real_data / "corpus" / "pl.jsonl",
        "corpus.sources.english.path": real_data / "corpus" / "en.jsonl",
        "corpus.sources.english.exclude": "null",
        "corpus.screen.path": real_data / "gsm8k" / "test.jsonl",
        "corpus.held_out_bytes": 100,
        "rescue.sources.math.generated": "worksheets",
        "rescue.sources.code.path": code,
        "rescue.steps": 2,
        "pretraining": "{steps: 2, step_tokens: 100, sequence_length: 64}",
        "problems": "{digits: 2, decimals: 0, list_length: 3}",
        "probe": "{items: 4, shots: 0, completion_bytes: 12}",
        "gsm8k": "{items: 2, shots: 1, completion_bytes: 16}",
        "gsm8k.path": real_data / "gsm8k",
        "posttraining": "{budget_tokens: 250, seeds: 1, validation_items: 4}",
        "sft": "{learning_rates: [1e-5, 1e-4], problems_per_step: 2, shots: 0}",
        "grpo": "{learning_rates: 1e-5, problems_per_step: 1, group_size: 2, shots: 0}",
        "grpo.signal_groups": 0,
        # Most CPUs only emulate bf16.
        "compute": "{precision: fp32, processes: 1, engine: transformers}",
    }
    sets = [f"--set={key}={value}" for key, value in overrides.items()]
    outcome = cli("run", "h51-rescue", "--out", tmp_path / "run", "--json", *sets)
    assert outcome.code == 0, outcome.err
    report, run = json.loads(outcome.out), Finished(tmp_path / "run")
    # Random weights know no arithmetic, so no deficit may be found.
    assert report["verdict"] == "no_deficit"
    assert report["rescue"]["with_math_accuracy"] == 0
    assert report["gsm8k"]["methods"]["grpo"]["after"]["items"] == 2
    assert set(report["gsm8k"]["other_models"]) == {"base"}
    assert {"without_math", "with_math"} <= set(report["gsm8k"]["methods"])
    assert "## GSM8K" in (run.root / "report.md").read_text()
    assert run.read("pretrain.comparator", "training.json")["tokens"] == 200
    assert run.read("pretrain.subject", "training.json")["tokens"] < 200
    assert run.read("transplant", "model/transplant.json")["routes"]["byte_twin"] == 94
    for arm, rows in (("subject", 32_000), ("comparator", 151_936)):
        model = AutoModelForCausalLM.from_pretrained(run.stage(f"grpo.{arm}.0") / "model")
        assert model.lm_head.weight.shape[0] == rows
