"""Tokens counted between digits, against the tokenizer's own count."""

from dataclasses import replace
from itertools import islice

import pytest
from tokenizers import Regex, normalizers

from data_gen.examples import Example, training_examples
from data_gen.problems import ProblemSettings
from recovery import InputError
from recovery.posttraining.counting import quickened
from recovery.posttraining.schedule import Meter
from recovery.tokens.vocabulary import Vocabulary
from tests.recovery import tiny

EXAMPLES = [
    *islice(
        training_examples(
            ProblemSettings(negative_share=0.3),
            shots=2,
            wordings="training",
            stem_share=0.3,
            seed=0,
        ),
        400,
    ),
    *[Example("No digit:", " 7", [], []), Example("7 is:", " odd", [], [])] * 2,
]


def assert_counts_as_the_tokenizer(folder):
    plain = Meter(Vocabulary.load(folder))
    quick = quickened(plain)
    assert quick is not plain
    assert quick.lengths(EXAMPLES) == plain.lengths(EXAMPLES)
    # The first call was checked against the tokenizer, and this one is not.
    assert quick._agrees
    assert quick.lengths(EXAMPLES) == plain.lengths(EXAMPLES)


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_each_kind_of_tokenizer_is_counted_exactly(tmp_path, kind):
    assert_counts_as_the_tokenizer(tiny.save_tokenizer(tmp_path, kind))


@pytest.mark.parametrize("name", ["apt4", "qwen2.5"])
def test_the_tokenizers_of_h51_are_counted_exactly(real_data, name):
    assert_counts_as_the_tokenizer(real_data / "tokenizers" / name)


@pytest.mark.parametrize("token", ["12", "1;"])
def test_a_token_that_reaches_across_a_digit_leaves_the_count_to_the_tokenizer(tmp_path, token):
    tokenizer = tiny.tokenizer("byte_level")
    tokenizer.add_tokens([token])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    plain = Meter(Vocabulary.load(tmp_path))
    assert quickened(plain) is plain


def test_a_normaliser_that_looks_across_digits_leaves_the_count_to_the_tokenizer(tmp_path):
    tokenizer = tiny.tokenizer("byte_level")
    tokenizer.normalizer = normalizers.Replace(Regex("(?<=[0-9]),(?=[0-9]{2})"), "")
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    plain = Meter(Vocabulary.load(tmp_path))
    quick, examples = quickened(plain), [Example("12,34 + 1 =", " 13", [], [])] * 400
    assert quick.lengths(examples) == quick.lengths(examples) == plain.lengths(examples)


def test_a_prompt_that_merges_with_its_answer_is_still_refused(tmp_path):
    quick = quickened(Meter(Vocabulary.load(tiny.save_tokenizer(tmp_path, "byte_level"))))
    with pytest.raises(InputError, match="joins the end of the prompt"):
        quick.lengths([replace(EXAMPLES[0], prompt="1 th", completion="e 2")] * 2)
