import json
import shutil

import pytest
import torch
from markdown_it import MarkdownIt
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

import recovery
from data_gen.base.errors import InputError
from evals.report import phrases
from recovery.exports import portable
from recovery.exports.choice import choose
from recovery.exports.portable import write_portable
from recovery.tokens.vocabulary import Vocabulary
from tests.recovery import tiny
from tests.recovery.arms.test_transplant import edit_json
from tests.recovery.conftest import Finished

TEXTS = (" 12", "Ala ma 12 ż\nA: 5", "  1 234,5\n\n")


@pytest.fixture
def run(small, tmp_path):
    return Finished(shutil.copytree(small.root, tmp_path / "run"))


def set_accuracy(run, probe, right):
    rows = [row | {"correct": i < right} for i, row in enumerate(run.read(probe, "results.jsonl"))]
    rows = [row | {"extracted": True} for row in rows]
    (run.stage(probe) / "results.jsonl").write_text("".join(json.dumps(r) + "\n" for r in rows))


def assert_same_model(trained, out):
    vocabulary = Vocabulary.load(trained)
    exported, loading = AutoModelForCausalLM.from_pretrained(out, output_loading_info=True)
    assert not any(loading.values())
    ids = torch.arange(vocabulary.size)[None]
    original = AutoModelForCausalLM.from_pretrained(trained)
    assert torch.equal(exported(ids).logits, original(ids).logits)
    assert exported.config.eos_token_id == exported.generation_config.eos_token_id
    assert exported.config.eos_token_id == vocabulary.eos_id
    for trusts in (False, True):
        tokenizer = AutoTokenizer.from_pretrained(out, trust_remote_code=trusts)
        assert [tokenizer.encode(text) for text in TEXTS] == vocabulary.encode_batch(TEXTS)
    assert not list(out.glob("*.py"))
    assert not any("auto_map" in file.read_text() for file in out.glob("*config.json"))


@pytest.mark.parametrize(
    ("family", "shape"),
    [
        ("qwen2", {"tied": False, "shard_size": "8KB"}),
        ("qwen2", {"dtype": torch.bfloat16}),
        *((family, {}) for family in tiny.FAMILIES[1:]),
    ],
)
def test_a_portable_folder_has_the_same_logits_and_ids(tmp_path, family, shape):
    trained = tiny.save_model(tmp_path / "trained", family, "sentencepiece", **shape)
    # A fresh model's biases are zero, which would hide their loss.
    model = AutoModelForCausalLM.from_pretrained(trained)
    for name, weight in model.named_parameters():
        if name.endswith("bias"):
            weight.data = torch.linspace(-1, 1, len(weight)).to(weight)
    model.save_pretrained(trained, max_shard_size=shape.get("shard_size", "1GB"))
    (out := tmp_path / "out").mkdir()
    assert write_portable(trained, out, TEXTS) == ("llama" if family == "qwen2" else family)
    assert_same_model(trained, out)


def test_qwen2_with_real_apt4(real_data, tmp_path):
    apt4, trained = real_data / "tokenizers" / "apt4", tmp_path / "trained"
    tiny.model("qwen2", 32_000, width=4, layers=1).save_pretrained(trained)
    Vocabulary.load(apt4).save(trained)
    (out := tmp_path / "out").mkdir()
    write_portable(trained, out, ())
    plain, reloaded = (
        Tokenizer.from_file(str(apt4 / "tokenizer.json")),
        AutoTokenizer.from_pretrained(out),
    )
    assert [reloaded.encode(text) for text in TEXTS] == [plain.encode(text).ids for text in TEXTS]


def test_a_sliding_window_is_not_silently_dropped(tmp_path):
    trained = tiny.save_model(tmp_path / "trained", "qwen2", "sentencepiece")
    edit_json(trained / "config.json", layer_types=["full_attention", "sliding_attention"])
    with pytest.raises(InputError, match="sliding-window"):
        write_portable(trained, tmp_path, ())


def test_a_folder_that_would_change_the_ids_is_not_written(small, tmp_path, monkeypatch):
    monkeypatch.setattr(portable, "_as_llama", lambda config, model: config)
    with pytest.raises(InputError, match="would change the ids"):
        recovery.export(small.root, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_the_best_is_exported_and_the_card_says_so(cli, run, tmp_path):
    set_accuracy(run, "probe.sft.subject.0", 9)
    set_accuracy(run, "probe.grpo.subject.0", 18)
    set_accuracy(run, "probe.sft.comparator.0", 36)
    found = json.loads(cli("export", run.root, "--out", tmp_path / "best", "--json").out)
    assert (found["method"], found["seed"], found["accuracy"]) == ("grpo", 0, 0.5)
    assert_same_model(run.stage("grpo.subject.0") / "model", tmp_path / "best")
    card = (tmp_path / "best" / "README.md").read_text()
    assert "| SFT, seed 0 | 25.0% | 100.0% | −75.0" in card
    assert "| GRPO, seed 0 (this model) | 50.0% |" in card
    assert "best of 2" in card and "biased upward" in card
    bits = run.read("probe.grpo.subject.0", "bits_per_byte.json").values()
    assert f"| This model | {' | '.join(phrases.number(b, '.3f') for b in bits)} |" in card

    shown = cli("export", run.root, "--out", tmp_path / "[red]a", "--method", "sft", "--seed", 0)
    assert "[red]a" in shown.out and "Warning" not in shown.out
    assert_same_model(run.stage("sft.subject.0") / "model", tmp_path / "[red]a")
    assert "asked for by name" in (tmp_path / "[red]a" / "README.md").read_text()


def test_the_choice_among_seeds_passes_over_an_invalid_method():
    def method(*accuracies, faults=(), declared=True):
        runs = [{"seed": i, "after": {"subject_accuracy": a}} for i, a in enumerate(accuracies)]
        return {"runs": runs, "faults": faults, "declared": declared}

    def chosen(name=None, seed=None):
        choice = choose(
            {"methods": methods, "plain_methods": [m for m in methods if methods[m]["declared"]]},
            name,
            seed,
        )
        return choice.model.method, choice.model.seed, choice.best_of

    methods = {"a": method(0.1, 0.4), "b": method(0.3, 0.4), "c": method(0.9, 1, faults=["leak"])}
    methods["exploratory"] = method(1, declared=False)
    assert chosen() == ("a", 1, 4)
    assert chosen(seed=0) == ("b", 0, 2)
    assert chosen("c") == ("c", 1, 2)
    assert chosen("a", 0) == ("a", 0, 1)
    del methods["a"], methods["b"]
    with pytest.raises(InputError, match="Name one with --method"):
        chosen()


def test_names_stay_text_on_the_card(run, tmp_path):
    hostile = "<img src=x> [a](b) **c** | `d`"
    edit_json(run.root / "study.json", name=hostile, note=f"{hostile}\n---\n# heading")
    manifest = run.stage("transplant") / "manifest.json"
    edit_json(manifest, inputs={"model": "owner/name@" + "a" * 40, "tokenizer": hostile})
    recovery.export(run.root, tmp_path / "out")
    _, front, body = (tmp_path / "out" / "README.md").read_text().split("---\n", 2)
    assert front.splitlines()[-1] == 'base_model: "owner/name"'
    parts = [
        part
        for token in MarkdownIt("js-default", {"html": True}).parse(body)
        for part in token.children or ()
    ]
    assert {part.type for part in parts} <= {"text", "strong_open", "strong_close"}
    assert sum(hostile in part.content for part in parts) == 3
    assert str(run.root.parent) not in body


def test_what_cannot_be_exported_is_refused(cli, run, tmp_path):
    def refusal(folder, *more, out=tmp_path / "out"):
        refused = cli("export", folder, "--out", out, *more)
        assert (refused.code, refused.out) == (2, "")
        assert not (tmp_path / "out").exists()
        return refused.err

    assert "not a run folder" in refusal(tmp_path)
    assert "already holds" in refusal(run.root, out=run.root)
    assert "It has: sft with seed 0, grpo with seed 0" in refusal(run.root, "--seed", 7)
    weights = run.stage("sft.subject.0") / "model" / "model.safetensors"
    content = weights.read_bytes()
    weights.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    assert "not the file that was probed" in refusal(run.root, "--method", "sft")
    shutil.rmtree(weights.parent)
    assert "holds no weights" in refusal(run.root, "--method", "sft")
    shutil.rmtree(run.stage("probe.sft.subject.0"))
    assert "unfinished" in refusal(run.root)
