"""The step that teaches a model to repeat text."""

import json
import shutil
from itertools import chain

import pytest
from transformers import AutoTokenizer

import recovery
from recovery.cures.schedule import passage_rows
from recovery.steps.copying import Copying
from tests.recovery import tiny
from tests.recovery.repair_kit import schedule_of, supply, swap, write_texts

STEP = Copying(step_tokens=200)


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    return tiny.save_chat_model(tmp_path_factory.mktemp("chat") / "model")


def test_a_chat_model_is_trained_only_on_its_copy_of_the_sentences(chat, tmp_path):
    text = supply(chat, chat, write_texts(tmp_path))
    read = list(chain(*schedule_of(STEP, text, 3000).passages))
    requests = set()
    for passage in read:
        asked, answer = (turn["content"] for turn in passage.messages)
        assert asked.count(answer) == 1
        requests.add(asked.replace(answer, ""))
        (row,) = passage_rows(passage, text.subject)
        trained = b"".join(text.subject.token_bytes[row.ids[n]] for n in row.spans[0][:-1])
        assert trained.decode() == answer
        assert len(row.ids) <= STEP.parts.text.row_bytes(text.reading.passage_bytes)
    assert len(requests) == 3


def test_a_base_model_reads_the_sentences_twice(tmp_path):
    text = supply(*swap(tmp_path), write_texts(tmp_path))
    *whole, _ = chain(*schedule_of(STEP, text, 1000).passages)
    assert len(whole) > 3
    for passage in whole:
        half = len(passage.text) // 2
        assert not passage.messages and passage.text[:half] == passage.text[half + 1 :]


def test_text_that_spells_a_turn_token_or_is_blank_is_passed_over(chat, tmp_path):
    rows = [
        f"Row {n} says that a turn ends with {end} here."
        for n in range(50)
        for end in ("<|im_end|>", "a stop")
    ]
    rows.append(f"A long gap follows.{' ' * 300}It is over.")
    (path := tmp_path / "en.jsonl").write_text("\n".join(json.dumps({"text": r}) for r in rows))
    read = list(chain(*schedule_of(STEP, supply(chat, chat, {"en": path}), 4000).passages))
    assert read and all(one.text.strip() and "im_end" not in one.text for one in read)


def test_text_that_only_the_originals_template_cannot_write_is_passed_over(chat, tmp_path):
    original = shutil.copytree(chat, tmp_path / "original")
    tokenizer = AutoTokenizer.from_pretrained(original)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|im_start|>", "<old>"]})
    tokenizer.save_pretrained(original)
    rows = [f"Row {n} says that {one} is a token." for n in range(50) for one in ("<old>", "a")]
    (path := tmp_path / "en.jsonl").write_text("\n".join(json.dumps({"text": r}) for r in rows))
    for model, has_it in ((chat, True), (original, False)):
        read = chain(*schedule_of(STEP, supply(model, chat, {"en": path}), 2000).passages)
        assert any("<old>" in one.text for one in read) == has_it


def test_a_chat_repair_copies_by_default_and_moves_the_tables_only_if_they_train(
    chat, tmp_path, monkeypatch
):
    monkeypatch.setattr("recovery.repairs.command.run_recipe", lambda recipe, *_: recipe)
    texts = write_texts(tmp_path)

    def recipe(model, *overrides):
        options = {"original": model, "text": texts, "overrides": overrides}
        return recovery.repair(model, tmp_path / "out", **options)

    phases = {"frequencies": 0.05, "text": 0.7, "copying": 0.15, "sft": 0.1}
    assert list(recipe(chat).repair.phases.items()) == list(phases.items())
    assert recipe(tiny.save_model(tmp_path / "base", "llama")).copying is None
    assert recipe(chat, "problems.chat=false").copying is None
    without = recipe(chat, "repair.phases={text: 1}")
    assert recipe(chat).posttraining.passage_bytes < without.posttraining.passage_bytes == 500
    on_eight = recipe(chat, "compute.posttraining_processes=8").with_defaults()
    assert on_eight.copying.step_tokens > 2 * on_eight.text.step_tokens
    for overrides, rates in {
        (): (5e-5, 1e-3),
        ("posttraining.lora={}",): (5e-4, None),
        ("posttraining.lora={train_embeddings: true}",): (5e-4, 1e-3),
        ("copying.table_learning_rate=2e-4",): (5e-5, 2e-4),
    }.items():
        step = recipe(chat, *overrides).copying
        assert (*step.learning_rates, step.table_learning_rate) == rates


def test_a_passage_that_fits_the_context_only_once_is_refused(chat, tmp_path):
    options = {"original": chat, "text": write_texts(tmp_path), "budget_tokens": "10k"}
    overrides = {"posttraining.passage_bytes": 600}
    planned = recovery.repair(chat, tmp_path / "out", dry_run=True, overrides=overrides, **options)
    assert any("passage_bytes" in one and "1,358" in one for one in planned["errors"])
