"""Repairs from end to end, and what they refuse."""

import json
import shutil
from itertools import chain, product

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

import recovery
from data_gen.base.errors import InputError
from recovery.compute import stops
from recovery.compute.progress import Display
from recovery.cures.chooser import Candidate, ranked
from recovery.cures.schedule import Schedule
from recovery.cures.sweep import Trial
from recovery.inference.engines import load_language_model
from recovery.recipe.loader import load_recipe
from recovery.repairs.defaults import labelled_paths
from recovery.running.runner import open_run
from tests.recovery import tiny
from tests.recovery.conftest import Finished
from tests.recovery.repair_kit import QUICK, swap, write_texts
from tests.recovery.training_kit import weight_distance

pytestmark = pytest.mark.slow

PHASES = {"repair.phases": {"text": 2, "distillation": 1, "sft": 1}}
# The first rate ruins the model, and so does SFT's.
RATES = {"text.learning_rates": [0.9, 3e-3], "sft.learning_rates": 0.9}


@pytest.fixture(scope="module")
def given(small, tmp_path_factory):
    return {
        "model": small.stage("transplant") / "model",
        "original": small.stage("base") / "model",
        "text": write_texts(tmp_path_factory.mktemp("text")),
        "budget_tokens": "8k",
        "overrides": QUICK | PHASES | RATES,
    }


@pytest.fixture(scope="module")
def repaired(given, tmp_path_factory):
    run = Finished(tmp_path_factory.mktemp("repair") / "naprawa ż")
    return run, recovery.repair(out=run.root, **given)


def test_the_report_has_what_each_model_scores_on_text_that_nothing_trained_on(repaired, given):
    run, report = repaired
    held_out = run.read("held_out", "probe.json")
    folders = {
        "original": given["original"],
        "swapped": given["model"],
        "repaired": run.root / "model",
    }
    texts = {one["part"]: one for one in report["measures"] if one["test"] == "text"}
    for name, folder in folders.items():
        model = load_language_model(folder, "fp32", "transformers")
        for language, passages in held_out.items():
            assert texts[language][name] == pytest.approx(
                model.bits_per_byte(passages, 512), rel=1e-4
            )
    assert all(one["repaired"] < one["swapped"] for one in texts.values())
    validation = list(chain(*run.read("held_out", "validation.json").values()))
    kept_out = [*chain(*held_out.values()), *validation]
    assert len(set(kept_out)) == len(kept_out)
    for name in PHASES["repair.phases"]:
        read = list(chain(*Schedule.load(run.stage(f"schedule.{name}.0")).passages))
        assert read and not any(one.text[:200] == text[:200] for one in read for text in kept_out)


def test_it_says_what_is_still_worse(repaired):
    run, report = repaired
    english = next(one for one in report["measures"] if one["part"] == "english")
    assert english["changes"]["repaired"]["ci"][0] > 0 and "english text" in report["still_worse"]
    assert "still worse than the original on" in report["headline"]
    for page in ("report.md", "model/README.md"):
        opening = (run.root / page).read_text().partition("## Training")[0]
        assert "| Original | Swapped | Repaired |" in opening and "english text (" in opening
    assert str(run.root.parent.parent) not in (run.root / "model/README.md").read_text()


def test_only_what_helps_on_validation_is_kept_and_tokens_are_counted_apart(repaired):
    run, report = repaired
    assert [phase["kept"] for phase in report["phases"]] == [1, 0, None]
    assert (
        weight_distance(*(run.stage(n) / "model" for n in ("choice.sft", "train.distillation")))
        == 0
    )
    spent = {
        name: run.read(f"train.{name}", "training.json")
        for name in ("text.0.003", "distillation", "sft")
    }
    assert 7500 < sum(one["tokens"] for one in spent.values()) <= 8000
    assert report["tokens"] == spent["text.0.003"]["tokens"] + spent["distillation"]["tokens"]
    assert report["discarded_tokens"] == spent["text.0.003"]["tokens"] + spent["sft"]["tokens"]
    assert report["teacher_tokens"] == spent["distillation"]["teacher_tokens"] > 0


def test_a_later_phase_on_problems_keeps_noisy_accuracy_from_dropping_the_text(repaired):
    study, _ = open_run(load_recipe(repaired[0].root / "recipe.yaml"), repaired[0].root)
    start = Candidate(None, {"subject": 0.34}, {"pl": 2.71, "en": 1.05})
    trained = Candidate(Trial(learning_rate=1e-3), {"subject": 0.29}, {"pl": 2.38, "en": 1.10})
    rules = (study.stages[f"choice.{name}"].by_text_alone for name in ("text", "sft"))
    assert [ranked([start, trained], by_text_alone=one)[0] for one in rules] == [trained, start]


def test_less_drift_can_pay_for_a_few_more_bits():
    start = Candidate(None, {"subject": 0.3}, {"uk": 1.0}, drift=0.2)
    for drift, is_kept in ((0.17, True), (0.19, False)):
        trained = Candidate(Trial(learning_rate=1e-3), {"subject": 0.3}, {"uk": 1.02}, drift=drift)
        assert (ranked([start, trained])[0] is trained) == is_kept


def test_a_stopped_repair_resumes_to_the_same_model(repaired, given, tmp_path, monkeypatch):
    update = Display.update

    def stop_midway(self, name, done, total):
        if name == "train.distillation" and total / 3 < done < total / 2:
            stops.ask(15)
        update(self, name, done, total)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Display, "update", stop_midway)
        recovery.repair(out=tmp_path, **given)
    states = {one["name"]: one["state"] for one in recovery.status(tmp_path)["stages"]}
    assert states["train.distillation"] == "interrupted" and not (tmp_path / "model").exists()
    report = recovery.repair(out=tmp_path, **given)
    assert weight_distance(tmp_path / "model", repaired[0].root / "model") == 0
    assert report["teacher_tokens"] == repaired[1]["teacher_tokens"]


def test_the_other_commands_take_its_folder_and_no_model_is_lost(repaired, given, tmp_path, cli):
    shutil.copytree(repaired[0].root, root := tmp_path / "run")
    assert (
        recovery.report(root, bundle=tmp_path / "bundle")
        == repaired[1]
        == recovery.report(tmp_path / "bundle")
    )
    assert "Repaired" in cli("report", root).out and recovery.trim(root)["freed_bytes"] > 0
    planned = recovery.plan(root / "recipe.yaml", out=root)
    assert (planned["errors"], planned["warnings"], planned["power"]) == ([], [], None)
    assert recovery.repair(out=root, **given) == repaired[1] and not (root / "earlier").exists()
    (quiz := tmp_path / "quiz.csv").write_text("question,answer\nq,1\nr,2\ns,3\n")
    recovery.repair(
        out=root, **given | {"overrides": given["overrides"] | {"benchmark.files": quiz}}
    )
    assert "benchmark: quiz" in (root / "model/README.md").read_text() and not any(
        root.glob("earlier/model*")
    )
    with pytest.raises(InputError, match="lies within the output"):
        recovery.repair(out=root, **given | {"model": root / "model"})
    recovery.repair(out=root, **given | {"overrides": QUICK | {"repair.phases": {"text": 1}}})
    assert weight_distance(root / "earlier" / "model-1", repaired[0].root / "model") == 0
    assert weight_distance(root / "model", repaired[0].root / "model") > 0


def test_an_extended_models_tables_get_a_tenth_of_the_rate_unless_settings_forbid_it(
    tmp_path, monkeypatch
):
    original = tiny.save_model(tmp_path / "original", "llama", "byte_level")
    texts, words = write_texts(tmp_path), tmp_path / "words.txt"
    # A tiny tokenizer is mostly single bytes, so it takes many tokens to make another.
    words.write_text(" ".join(map("".join, product("ąćęłńóśźż", repeat=4))))
    for name, count in (("extended", 20), ("swapped", 530)):
        recovery.extend(original, tmp_path / f"for-{name}", text=words, tokens=count)
        recovery.transplant(original, tmp_path / f"for-{name}", tmp_path / name)
    monkeypatch.setattr("recovery.repairs.command.run_recipe", lambda recipe, *_: recipe)

    def rates(name, *overrides, phase="text"):
        options = {"original": original, "text": texts, "overrides": overrides}
        method = getattr(recovery.repair(tmp_path / name, tmp_path / "out", **options), phase)
        return *method.learning_rates, method.table_learning_rate

    assert rates("swapped") == (2e-4, None)
    distilled = rates("extended", "repair.phases={distillation: 1}", phase="distillation")
    assert rates("extended") == distilled == (1e-4, 1e-5)
    assert rates("extended", "text.learning_rates=[1e-4, 3e-6]")[-1] == 3e-7
    assert rates("extended", "text.table_learning_rate=1e-3") == (1e-4, 1e-3)
    for setting in (
        "text.table_learning_rate=null",
        "text.trained_layers=0",
        "text.sweep={trained_layers: [0, 1]}",
        "text.sweep={table_learning_rate: [1e-4, 1e-3]}",
    ):
        assert rates("extended", setting) == (1e-4, None), setting


def test_a_chat_model_is_repaired_through_its_template_with_no_settings(tmp_path, cli):
    original = tiny.save_chat_model(tmp_path / "original", "qwen2")
    recovery.transplant(
        original, tiny.save_tokenizer(tmp_path / "new", "sentencepiece"), tmp_path / "swapped"
    )
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    (tmp_path / "chats.jsonl").write_text((json.dumps({"messages": turns}) + "\n") * 99)
    flags = (
        "--original",
        original,
        "--text",
        write_texts(tmp_path, 200)["polish"],
        "--budget-tokens",
        "10k",
    )
    chats = f"posttraining.chats={tmp_path / 'chats.jsonl'}"
    shown = cli(
        "repair", tmp_path / "swapped", *flags, "--set", chats, "--out", tmp_path / "out", "--json"
    )
    run, report = Finished(tmp_path / "out"), json.loads(shown.out)
    assert "Only the text `polish` was measured" in report["cautions"][0]
    assert [one["method"] for one in report["phases"]] == ["frequencies", "text", "copying", "sft"]
    assert Schedule.load(run.stage("schedule.sft.0")).examples[0].turns
    assert any(one.messages for one in chain(*Schedule.load(run.stage("schedule.text.0")).passages))
    tokenizer, model = (
        kind.from_pretrained(run.root / "model") for kind in (AutoTokenizer, AutoModelForCausalLM)
    )
    assert tokenizer.chat_template.endswith(tiny.CHATML)
    assert model.generation_config.eos_token_id == tokenizer.convert_tokens_to_ids("<|im_end|>")


def other_weights(folder, **shape):
    return {"original": tiny.save_model(folder / "other", "llama", seed=5, **shape)}


def short_text(folder):
    (folder / "a.txt").write_text("one document\n")
    return {"text": folder / "a.txt"}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda _: {"budget_tokens": "1M"}, "too little text for the budget"),
        (short_text, "too little text: `a` has 1 different"),
        (other_weights, "is not the source of .* unrelated"),
        (lambda folder: other_weights(folder, width=32), "is not the source of .* other shapes"),
        (
            lambda f: {"model": f / "original", "original": f / "swapped"},
            "Give the swapped model first",
        ),
        (
            lambda _: {"overrides": ["posttraining.lora={}", "text.trained_layers=0"]},
            "train_embeddings",
        ),
        (lambda _: {"text": []}, "Give --text"),
        (lambda _: {"overrides": {"repair.phases": {"magic": 1}}}, "The methods are"),
        (lambda _: {"overrides": {"posttraining.seeds": 1}}, "unknown key posttraining.seeds"),
        (lambda _: {"overrides": {"transplant.method": "mean"}}, "unknown key transplant"),
        (lambda _: {"overrides": {"grpo.shots": 1}}, "nothing would read the settings of grpo"),
        (lambda _: {"overrides": {"frequencies.shots": 4}}, "unknown key frequencies.shots"),
    ],
)
def test_what_cannot_work_is_refused_before_any_training(tmp_path, spoil, message):
    original, swapped = swap(tmp_path)
    usual = {
        "model": swapped,
        "original": original,
        "text": write_texts(tmp_path),
        "budget_tokens": 3000,
    }
    with pytest.raises(InputError, match=message):
        recovery.repair(
            out=tmp_path / "out",
            **usual | {"overrides": QUICK | {"repair.phases": {"text": 1}}} | spoil(tmp_path),
        )
    assert not [one for kind in ("train", "probe") for one in tmp_path.glob(f"out/stages/{kind}*")]


def test_a_label_keeps_its_vowel_signs():
    assert list(labelled_paths({"हिन्दी": "a", "<b>pl.x": "b"}, "--text")) == ["हिन्दी", "bplx"]
