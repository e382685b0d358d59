"""Training on ordinary text beside the problems."""

import json
import math
import random

import pytest
import torch

from recovery import InputError, numbers
from recovery.numbers.experiment import load_experiment
from recovery.numbers.text import Passages
from recovery.numbers.trainer import EncodingTraining, Trainer
from tests.recovery.numbers.test_experiments import TINY

pytestmark = pytest.mark.slow


def settings(folder, word="koty"):
    rng, path = random.Random(0), folder / "text.jsonl"
    texts = [f"Ala ma {rng.randrange(10**5)} {word}, a żółw śpi. " * 6 for _ in range(400)]
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return TINY | {"text.path": str(path), "text.held_out_bytes": 1000}


def test_a_model_that_knows_nothing_spends_a_whole_token_on_each_byte(tmp_path):
    recipe = load_experiment("atom", settings(tmp_path))
    text = Passages.read(recipe)
    assert not any(document in text.training for document in text.held_out)
    for name in recipe.encodings:
        model = Trainer(EncodingTraining.of(recipe, name, text)).model
        torch.nn.init.zeros_(model.backbone.lm_head.weight)
        assert text.bits_per_byte(model) == pytest.approx(
            math.log2(model.backbone.config.vocab_size)
        )


def test_text_is_learnt_and_reported_and_may_not_change(tmp_path):
    def train(word, *names):
        changes = {"training.steps": 30, "encodings": names}
        return numbers.train(
            "atom", out=tmp_path / "run", overrides=settings(tmp_path, word) | changes
        )

    bits = train("koty", "reversed")["training"]["reversed"]["bits_per_byte"]
    assert bits < 6
    assert f"text: reversed {bits:.3f}." in (tmp_path / "run/comparison.md").read_text()
    with pytest.raises(InputError, match="the text has changed"):
        train("psy", "reversed", "place_role")


def test_an_encoding_without_bits_per_byte_is_refused(tmp_path):
    with pytest.raises(InputError, match="fone has no bits per byte"):
        load_experiment("atom", settings(tmp_path) | {"encodings": ["fone"]})


def test_a_users_file_of_the_checksums_name_is_not_overwritten(tmp_path):
    (own := tmp_path / "out/text.json").parent.mkdir()
    own.write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        numbers.train("atom", out=own.parent, overrides=settings(tmp_path))
    assert own.read_text() == "mine"
