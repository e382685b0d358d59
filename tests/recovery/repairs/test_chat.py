"""Repairing a tiny model that has been taught to chat."""

import json
import random
import shutil
from itertools import chain
from logging.handlers import BufferingHandler

import pytest
import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer

import recovery
from data_gen.sentences import sentences
from recovery.cures.schedule import Schedule, passage_rows
from recovery.recipe.registry import section_class
from recovery.tokens.vocabulary import Vocabulary
from tests.recovery import tiny
from tests.recovery.conftest import Finished
from tests.recovery.repair_kit import fit, schedule_of, supply, write_texts
from tests.recovery.training_kit import weight_distance

pytestmark = pytest.mark.slow

REPLY = "Thank you for asking."
SMALL = {
    "probe": {"items": 4, "shots": 0},
    "posttraining.validation_items": 4,
    "repair.phases": {"text": 1},
    "repair.reply_prompts": 24,
    "repair.reply_characters": 40,
    "text.learning_rates": 1e-2,
    "text.table_learning_rate": 1e-2,
}


def teach(folder, prompts):
    """Make the model give one English reply to whatever it is asked."""
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(folder),
        AutoTokenizer.from_pretrained(folder),
    )
    optimiser, rng = torch.optim.Adam(model.parameters(), 1e-2), random.Random(0)
    reply = tokenizer.encode(f"{REPLY}<|im_end|>", add_special_tokens=False)
    for _ in range(150):
        turns = [{"role": "user", "content": rng.choice(prompts)}]
        asked = tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
        labels = torch.tensor([[-100] * len(asked) + reply])
        model(torch.tensor([asked + reply]), labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        optimiser.zero_grad()
    model.save_pretrained(folder)


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    texts = write_texts(folder, documents=200)
    rows = chain.from_iterable(path.read_text().splitlines() for path in texts.values())
    original = tiny.save_chat_model(folder / "original", width=32)
    teach(original, [one for row in rows for one in sentences(json.loads(row)["text"])])
    recovery.extend(original, folder / "extended", text=texts["polish"], tokens=60)
    recovery.transplant(original, folder / "extended", folder / "swapped")
    return {"model": folder / "swapped", "original": original, "text": texts, "budget_tokens": "8k"}


@pytest.fixture(scope="module")
def repaired(given, tmp_path_factory):
    run = Finished(tmp_path_factory.mktemp("repair"))
    return run, recovery.repair(out=run.root, control=True, overrides=SMALL, **given)


def measure(report, language, part):
    return next(m for m in report["measures"] if (m.get("language"), m["part"]) == (language, part))


def test_the_originals_good_replies_are_replayed_and_the_model_still_chats(repaired):
    run, report = repaired
    kept = {name: one["kept"] for name, one in report["replay"]["languages"].items()}
    assert kept["english"] > 0 == kept["polish"]
    assert any("no reply worth replaying in polish" in one for one in report["cautions"])
    read = list(chain(*Schedule.load(run.stage("schedule.text.0")).passages))
    replayed = [one for one in read if one.messages]
    assert {one.messages[1]["content"] for one in replayed} == {REPLY}
    vocabulary = Vocabulary.load(run.root / "model")
    tokens = sum(len(row.ids) for one in replayed for row in passage_rows(one, vocabulary))
    assert tokens / report["tokens"] == pytest.approx(report["replay"]["share"], abs=0.03)
    assert report["phases"][0]["kept"] == 0 and not report["rejected_for"]
    assert measure(report, "english", "in the language")["repaired"] > 0.9
    assert measure(report, "english", "stop")["repaired"] > 0.9
    assert measure(report, "polish", "in the language")["original"] == 0
    assert report["samples"][0]["replies"]["original"]["text"] == REPLY
    assert REPLY in (run.root / "report.html").read_text()
    assert REPLY not in (run.root / "model/README.md").read_text()


def test_the_defaults_follow_the_languages_and_the_original(repaired):
    run, report = repaired
    recipe = json.loads((run.root / "study.json").read_text())["recipe"]
    shares = {name: one["share"] for name, one in recipe["corpus"]["sources"].items()}
    assert shares == {"polish": 4, "english": 1}
    assert report["difficulty"]["problems"]["digits"] == [1, 2]
    rows = (run.stage("probe.repaired") / "results.jsonl").read_text().splitlines()
    assert all(row["digits"] <= 2 and "." not in row["problem"] for row in map(json.loads, rows))


def test_the_benefit_is_counted_on_the_held_out_text(repaired, given):
    run, report = repaired
    passages = run.read("held_out", "probe.json")["polish"]
    for name, folder in (("original", given["original"]), ("repaired", given["model"])):
        tokens = sum(map(len, Vocabulary.load(folder).encode_batch(passages)))
        usage = report["usage"]["polish"][name]
        assert usage["tokens_a_word"] == tokens / len(" ".join(passages).split())
        assert (usage["new_tokens_in_text"] > 0.2) == (name == "repaired")
    assert report["usage"]["polish"]["original"]["words_written_a_second"] is None
    assert report["usage"]["english"]["repaired"]["words_written_a_second"] > 0


def test_the_control_reads_the_same_text_in_its_own_tokens(repaired, given):
    run, report = repaired
    read = chain(*Schedule.load(run.stage("schedule.text.0")).passages)
    vocabulary = Vocabulary.load(given["original"])
    tokens = sum(len(row.ids) for one in read for row in passage_rows(one, vocabulary))
    assert report["control"]["tokens"] == tokens > report["budget_tokens"] >= report["tokens"]
    polish = measure(report, None, "polish")
    assert polish["control"] < polish["original"]
    effect = polish["tokenizer_effect"]["estimate"]
    assert effect == pytest.approx(polish["repaired"] - polish["control"])


def test_a_step_that_ruins_the_chat_is_dropped_though_its_bits_fall(given, tmp_path):
    overrides = SMALL | {"repair.replay_share": 0}
    report = recovery.repair(out=tmp_path, control=True, overrides=overrides, **given)
    (phase,) = report["phases"]
    after = phase["trials"][0]["validation"]
    assert all(
        bits < phase["start"]["bits_per_byte"][n] for n, bits in after["bits_per_byte"].items()
    )
    assert after["drift"] > phase["start"]["drift"] > 0
    assert "english replies: drift" in after["worse_at"] and phase["kept"] is None
    assert weight_distance(tmp_path / "model", given["model"]) == 0
    assert report["control"]["tokens"] == report["tokens"] == 0


def test_a_model_that_no_later_step_mends_is_not_returned(given, tmp_path, monkeypatch):
    # `frequencies` gives `text` its start, and so is judged by its bits. `text` changes nothing.
    trained = Finished(tmp_path / "first")
    without_replies = SMALL | {"repair.replay_share": 0, "repair.reply_prompts": 0}
    recovery.repair(out=trained.root, overrides=without_replies, **given)
    weights = AutoModelForCausalLM.from_pretrained(trained.root / "model").state_dict()

    def ruin(_, training):
        return training.change(lambda model: model.load_state_dict(weights))

    monkeypatch.setattr(section_class("frequencies"), "fit", ruin)
    ruinous = {
        "repair.phases": {"frequencies": 1, "text": 1},
        "text.learning_rates": 1e-9,
        "text.table_learning_rate": 1e-9,
        "repair.replay_share": 0,
    }
    out = tmp_path / "second"
    report = recovery.repair(out=out, overrides=SMALL | ruinous, **given | {"budget_tokens": 2000})
    assert report["phases"][0]["kept"] == 0 and "english replies: drift" in report["rejected_for"]
    assert report["headline"].startswith("The swapped model was kept as it is")
    assert weight_distance(out / "model", given["model"]) == 0 == report["tokens"]


def test_training_a_model_that_stops_only_at_its_turns_end_prints_no_warning(given, tmp_path):
    model = shutil.copytree(given["model"], tmp_path / "model")
    end = Vocabulary.load(model).backend.token_to_id("<|im_end|>")
    for path in (model / "config.json", model / "generation_config.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"eos_token_id": end}))
    assert Vocabulary.load(model).eos_id != end
    step, handler = section_class("text")(step_tokens=64), BufferingHandler(99)
    schedule = schedule_of(step, supply(given["original"], model, given["text"]), 200)
    transformers.logging.add_handler(handler)
    try:
        fit(step, model, schedule, tmp_path / "out")
    finally:
        transformers.logging.remove_handler(handler)
    assert [record.getMessage() for record in handler.buffer] == []
