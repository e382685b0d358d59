"""Seeded streams never change, or a stored model would be probed on problems that it trained on."""

import random
from dataclasses import astuple
from itertools import islice, product
from typing import get_args

import pytest

from data_gen.base.hashing import hash_value
from data_gen.examples import training_examples
from data_gen.generated_text import generated_documents
from data_gen.items import ProbeSettings, probe_prompts
from data_gen.numbers.expressions import as_choice, draw_expression
from data_gen.numbers.tasks import Task, TaskSettings, draw_binary, draw_question
from data_gen.numbers.traces import Calculation, draw_calculation
from data_gen.problems import ProblemSettings

SETTINGS = {
    "standard": ProblemSettings(),
    "signed": ProblemSettings(digits=[1, 5], decimals=[0, 2, 4], negative_share=0.3),
    "capped": ProblemSettings(digits=[1, 2], largest=20, decimals=[0], list_length=3, chat=True),
    "widest": ProblemSettings(digits=[18, 3, 9], decimals=[8], negative_share=1, list_length=9),
}
PINNED = {
    "standard": "92bbcb31cd125dac",
    "signed": "9230dfd96b32cf2e",
    "capped": "4e40b82d3a24e65f",
    "widest": "ea8f28ec4228ce1e",
    "number tasks": "cbbbb7034e48a34e",
    "calculations": "88db99ce9f3c7cac",
}


def digest(values):
    return hash_value(list(values))[:16]


def arithmetic(problems):
    probe = ProbeSettings(items=16, shots=2, completion_bytes=4096)
    for split in "probe", "validation":
        yield from map(astuple, probe_prompts(problems, probe, split))
    for split in "training", "validation":
        examples = training_examples(
            problems, shots=2, wordings="both", stem_share=0.2, seed=3, split=split
        )
        yield from map(astuple, islice(examples, 60))
    for name in "worksheets", "polish":
        yield from islice(generated_documents(name, problems), 15)


def number_tasks():
    rng = random.Random(0)
    settings = TaskSettings(signs=True), TaskSettings(digits=(1, 6)), TaskSettings(bits=(1, 9))
    for task, one, _ in product(get_args(Task), settings, range(8)):
        yield repr(draw_question(task, one, "probe" if one.bits else "training", rng))
    for task, bits in product(("multiplication", "division"), (2, 9, 106)):
        yield repr(draw_binary(task, bits, TaskSettings(), "probe", rng))
    for _ in range(100):
        yield repr(as_choice(draw_expression(rng), rng))


def calculations():
    rng = random.Random(0)
    # Divisions that are not uniform serve only in training, where a hash keeps them apart.
    kinds = [*product("+-*", (False, True)), ("/", True)]
    for (sign, uniform), _ in product(kinds, range(50)):
        question = draw_calculation(sign, "training", rng, uniform=uniform)
        calculation = Calculation.parse(question.prompt)
        yield question.identity, calculation.trace("plain"), calculation.trace("split")


@pytest.mark.parametrize("name", SETTINGS)
def test_the_probe_the_examples_and_the_generated_text_stay(name):
    assert digest(arithmetic(SETTINGS[name])) == PINNED[name]


def test_the_tasks_of_the_number_encodings_stay():
    assert digest(number_tasks()) == PINNED["number tasks"]


def test_the_calculators_problems_and_traces_stay():
    assert digest(calculations()) == PINNED["calculations"]
