"""What a study is scored on never reaches its training."""

import json
import random

import pytest
import torch

import recovery
from recovery.tokens.vocabulary import Vocabulary
from tests.recovery import tiny
from tests.recovery.conftest import SMALL

pytestmark = pytest.mark.slow

ASKED = "Which TOWER stands on the hill above the old harbour where two rivers meet the sea?"
UNASKED = "Nobody knows why a CHAPEL was built so far from any road, in a wood of tall pines."


def test_a_benchmarks_question_is_trained_on_neither_in_pretraining_nor_in_a_step(tmp_path):
    rng = random.Random(0)

    def words():
        return " ".join("".join(rng.choices("bdklmnaeiou", k=5)) for _ in range(4))

    documents = [f"{words()} {rng.choice([ASKED, UNASKED])} {words()}" for _ in range(300)]
    text, quiz = tmp_path / "text.jsonl", tmp_path / "quiz.jsonl"
    text.write_text("".join(json.dumps({"text": one}) + "\n" for one in documents))
    quiz.write_text(json.dumps({"question": ASKED, "answer": "the grey one"}) + "\n")
    base = tiny.save_model(tmp_path / "base", "llama")
    overrides = {
        "miniature": None,
        "base": base,
        "tokenizer": base,
        "corpus.sources": {"english": {"path": str(text), "share": 1}},
        "benchmark": {"files": str(quiz), "shots": 0},
        "text": {"step_tokens": 600},
        "posttraining": {"methods": "text", "budget_tokens": 2000, "seeds": 1},
    }

    def trained_on(*stages):
        ids = []

        def note(module, inputs):
            if isinstance(module, torch.nn.Embedding) and torch.is_grad_enabled():
                ids.extend(inputs[0].flatten().tolist())

        with torch.nn.modules.module.register_module_forward_pre_hook(note):
            recovery.run(SMALL, out=tmp_path / "run", overrides=overrides, only=stages)
        return Vocabulary.load(base).decode(ids)

    for read in (trained_on("transplant", "pretrain.subject"), trained_on("text.subject.0")):
        assert "CHAPEL" in read
        assert "TOWER" not in read
