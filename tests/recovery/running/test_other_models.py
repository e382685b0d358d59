"""Whole studies of models other than the miniature: other families, chat, an extension."""

import json

import pytest
import torch
from huggingface_hub import metadata_load
from transformers import AutoTokenizer

import recovery
from data_gen.base.errors import InputError
from recovery.cures.schedule import Schedule, encode_example
from recovery.machine import fast_paths
from recovery.machine.small_runs import SmallRuns
from recovery.machine.workload import Workload
from recovery.packing.attention import takes_packing
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.models import load_model, load_trainable
from tests.recovery import tiny
from tests.recovery.arms.test_transplant import edit_json
from tests.recovery.conftest import Finished
from tests.recovery.training_kit import (
    PACKING_FAMILIES,
    UNTUNED_GRPO,
    recorded_rollouts,
    training_run,
)

pytestmark = pytest.mark.slow

# Two that have no row in FAMILIES: a head with a bias, and recurrent layers.
UNLISTED = {
    "phi": {},
    "jamba": {
        "attn_layer_period": 2,
        "attn_layer_offset": 1,
        "num_experts": 2,
        "use_mamba_kernels": False,
    },
}


def recipe(folder, **changes):
    values = {
        "corpus": {
            "held_out_bytes": 200,
            "sources": {"polish": {"generated": "polish", "share": 1}},
        },
        "pretraining": {"steps": 2, "step_tokens": 300, "sequence_length": 64},
        "problems": {"formats": ["symbolic"], "digits": [1], "decimals": [0], "list_length": 3},
        "probe": {"items": 4, "shots": 1, "completion_bytes": 12},
        "posttraining": {"budget_tokens": 900, "seeds": 1},
        "sft": {"problems_per_step": 4, "shots": 1, "stem_share": 0},
        "grpo": {"problems_per_step": 2, "group_size": 2, "shots": 1, "stem_share": 0}
        | UNTUNED_GRPO,
        "compute": {"processes": 1, "engine": "transformers"},
    }
    for key, one in changes.items():
        values[key] = values.get(key, {}) | one if isinstance(one, dict) else one
    (folder / "study.yaml").write_text(json.dumps(values, default=str))
    return folder / "study.yaml"


def logits(folder, ids):
    return load_model(folder, packs=False)(torch.tensor([ids])).logits


@pytest.mark.parametrize("family", [*tiny.FAMILIES[1:], *UNLISTED])
def test_a_family_takes_a_tokenizer_and_runs_a_study_to_its_export(tmp_path, family):
    new_tokenizer = tiny.save_tokenizer(tmp_path / "new", "sentencepiece", tiny.POLISH)
    base = tiny.shake(
        tiny.save_chat_model(tmp_path / "base", family, tied=False, **UNLISTED.get(family, {}))
    )
    recovery.transplant(base, base, tmp_path / "same")
    assert torch.equal(logits(tmp_path / "same", range(40)), logits(base, range(40)))
    run = Finished(tmp_path / "run")
    budget = {"budget_tokens": 400}
    path = recipe(tmp_path, base=base, tokenizer=new_tokenizer, posttraining=budget)
    recovery.run(path, out=run.root)
    recovery.export(run.root, out := tmp_path / "out", method="grpo")
    trained, exported = run.stage("grpo.subject.0") / "model", AutoTokenizer.from_pretrained(out)
    ids = exported.encode(tiny.POLISH[0])
    assert ids == Vocabulary.load(new_tokenizer).encode(tiny.POLISH[0])
    assert torch.equal(logits(out, ids), logits(trained, ids))
    assert exported.eos_token == "<|im_end|>" and exported.chat_template.endswith(tiny.CHATML)
    assert takes_packing(load_model(trained)) == (family in PACKING_FAMILIES)


@pytest.mark.parametrize("family", PACKING_FAMILIES[1:])
def test_a_familys_fast_training_has_the_plain_gradient(tmp_path, family):
    runs = SmallRuns(
        Workload(config=tiny.model(family, 300).config.to_dict(), compute={}), tmp_path
    )
    for check in (fast_paths.supervised, fast_paths.grpo):
        assert check(runs)[1]["gradient_gap"] < 1e-4


def test_a_study_asks_through_the_template_and_counts_its_tokens(tmp_path):
    base = tiny.save_chat_model(tmp_path / "base")
    (base / "README.md").write_text("---\nlicense: mit\nlanguage: no\n---\n")
    new = tiny.save_tokenizer(tmp_path / "new", "sentencepiece", tiny.POLISH)
    path = recipe(
        tmp_path,
        base=base,
        tokenizer=new,
        problems={"chat": True},
        posttraining={"budget_tokens": 2000},
    )
    assert recovery.plan(path)["errors"] == []
    run = Finished(tmp_path / "run")
    with recorded_rollouts() as steps:
        recovery.run(path, out=run.root)
    asked = [prompt for prompts, _ in steps for prompt in prompts]
    for arm in ("subject", "comparator"):
        model = run.stage(f"grpo.{arm}.0") / "model"
        tokenizer, vocabulary = AutoTokenizer.from_pretrained(model), Vocabulary.load(model)

        def conversation(turns, tokenizer=tokenizer):
            roles = ("user", "assistant") * 2
            messages = [{"role": r, "content": t} for r, t in zip(roles, turns, strict=False)]
            opens = len(turns) % 2 == 1
            return tokenizer.apply_chat_template(messages, add_generation_prompt=opens)["input_ids"]

        assert conversation(Schedule.load(run.stage("schedule.grpo.0")).examples[0].turns) in asked
        tokens = 0
        for example in Schedule.load(run.stage("schedule.sft.0")).examples:
            prompt, answer = encode_example(example, vocabulary)
            whole = conversation([*example.turns, example.completion.strip()])
            assert prompt + answer == whole[: len(prompt + answer)]
            assert answer[-1] == tokenizer.eos_token_id
            tokens += len(prompt + answer)
        assert run.read(f"sft.{arm}.0", "training.json")["tokens"] == tokens <= 2000
        prompt, row = (
            run.read("prompts.probe", "prompts.jsonl")[0],
            run.read(f"probe.grpo.{arm}.0", "results.jsonl")[0],
        )
        first = len(conversation(prompt["turns"]))
        ids = conversation([*prompt["turns"], prompt["candidates"][0].strip()])
        ids = ids[: ids.index(tokenizer.eos_token_id, first)]
        logprobs = logits(model, ids)[0].detach().log_softmax(-1)
        ends = [i for i, one in enumerate(vocabulary.token_bytes) if one and one[:1] == b"\n"]
        expected = logprobs[range(first - 1, len(ids) - 1), ids[first:]].sum()
        expected += logprobs[-1, [*ends, tokenizer.eos_token_id]].logsumexp(0)
        assert row["answer_logprob"] == pytest.approx(float(expected), abs=1e-3)
        assert row["prompt"].startswith("[user] ")
    assert "through the chat template" in (run.root / "report.md").read_text()
    assert (
        recovery.export(run.root, tmp_path / "out", method="sft", language="cs")["warnings"] == []
    )
    front = metadata_load(tmp_path / "out" / "README.md")
    assert (front["license"], front["language"]) == ("mit", ["no", "pl", "cs"])


@pytest.mark.parametrize("own_text", [False, True])
def test_a_study_extends_from_training_text_only(tmp_path, own_text):
    words = [f"{'żółć'[n % 4]}{chr(97 + n) * 3}" for n in range(24)]
    (text := tmp_path / "a.txt").write_text("".join(f"{word} " * 60 + "\n" for word in words))
    corpus = {"held_out_bytes": 500, "sources": {"polish": {"path": text, "share": 1}}}
    extension = {"tokens": 40, "text": text} if own_text else {"tokens": 8}
    base = tiny.save_model(tmp_path / "base", "llama")
    path = recipe(
        tmp_path, base=base, corpus=corpus, extension=extension, posttraining={"methods": ["sft"]}
    )
    assert recovery.plan(path)["errors"] == []
    recovery.run(path, out=(run := Finished(tmp_path / "run")).root)
    subject = Vocabulary.load(run.stage("sft.subject.0") / "model")
    assert subject.size == Vocabulary.load(base).size + extension["tokens"]
    held_out = run.read("corpus", "held_out.json")["polish"]
    assert len(held_out) == 2 and len(held_out[1]) < 300
    counted = run.read("extension", "tokenizer/extension.json")
    assert not own_text or counted["distinct_words"] == 2 * 22
    doubled = [text[1:3].encode() for text in held_out]
    assert not any(part in token for token in subject.token_bytes if token for part in doubled)
    assert f"{extension['tokens']} tokens added" in (run.root / "report.md").read_text()


@pytest.mark.parametrize(
    ("family", "config", "changes", "message"),
    [
        ("llama", {"quantization_config": {"bits": 4}}, {}, "is quantized"),
        ("llama", {}, {"problems": {"chat": True}}, "is no chat model"),
        ("llama", {}, {"tokenizer": None, "extension": {"tokens": 5, "prune": 900}}, "be pruned"),
        ("gemma3n_text", None, {}, "embed_tokens_per_layer depends on token ids"),
        ("gemma3", None, {}, "parts beside its language model"),
        ("bert", None, {}, "lies between its backbone and its head"),
        ("recurrent_gemma", None, {}, "logits_soft_cap rescales"),
    ],
)
def test_plan_refuses_what_cannot_work(tmp_path, monkeypatch, family, config, changes, message):
    base = tiny.save_model(tmp_path / "base", "llama")
    if config is None:
        # Judged by the config alone, as a hub model is.
        monkeypatch.setattr("recovery.running.checks.check_tensors", lambda _: None)
        (base / "config.json").write_text(json.dumps({"model_type": family}))
    else:
        edit_json(base / "config.json", **config)
    path = recipe(tmp_path, **{"base": base, "tokenizer": base} | changes)
    assert message in " ".join(recovery.plan(path, out=tmp_path / "run")["errors"])
    with pytest.raises(InputError, match=message):
        recovery.run(path, out=tmp_path / "run")
    assert not list(tmp_path.glob("run/stages/*"))


def test_a_recipe_extends_or_names_a_tokenizer(tmp_path):
    with pytest.raises(InputError, match="tokenizer to null"):
        recovery.plan(recipe(tmp_path, base="a/b", tokenizer="c/d", extension={"tokens": 5}))


def test_a_head_that_trl_would_compute_wrongly_is_not_trained(tmp_path):
    shape = {"lru_width": 16, "block_types": ["recurrent", "attention"], "logits_soft_cap": 0.01}
    model = tiny.save_model(tmp_path / "model", "recurrent_gemma", **shape)
    with pytest.raises(InputError, match="other probabilities than its own head"):
        load_trainable(training_run(model, tmp_path / "out"), "supervised")
