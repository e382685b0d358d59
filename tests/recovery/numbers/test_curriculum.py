"""Which problems BitTokens' curriculum draws, and when it moves on."""

import random

import pytest

from data_gen.numbers.tasks import TaskSettings
from data_gen.problems import split_of
from recovery.numbers.curriculum import Curriculum


def test_the_curriculum_opens_levels_on_success_and_favours_weak_tasks():
    curriculum, rng = (
        Curriculum(TaskSettings(names=("multiplication", "division"))),
        random.Random(0),
    )
    curriculum.review(lambda asked: 0.95 if asked[0].task == "multiplication" else 0.2, 0.1, rng)
    assert curriculum.open_levels == {"multiplication": 18, "division": 16}
    assert curriculum.shares["division"] == pytest.approx(0.75, abs=0.01)
    curriculum.review(lambda asked: 0.2, 0.5, rng)
    assert curriculum.open_levels == {}


def test_a_curriculum_of_whole_operands_keeps_their_length_and_ends_on_mastery():
    curriculum, rng = (
        Curriculum(TaskSettings(names=("multiplication",), bits=(8,))),
        random.Random(0),
    )

    def mean_ones():
        pairs = [list(map(int, curriculum.draw(rng).prompt.split()[::2])) for _ in range(300)]
        assert all(128 <= operand < 256 for pair in pairs for operand in pair)
        return sum(a.bit_count() + b.bit_count() for a, b in pairs) / 300

    assert curriculum.open_levels == {"multiplication": 3} and mean_ones() < 6
    for _ in range(12):
        curriculum.review(lambda asked: 1.0, 0.1, rng)
    assert curriculum.open_levels == {} and mean_ones() == pytest.approx(9, abs=0.4)


def test_a_review_takes_other_levels_where_the_hardest_have_no_validation_problem():
    curriculum, asked = Curriculum(TaskSettings(names=("division",), bits=(5,))), []
    curriculum.review(lambda questions: asked.extend(questions) or 0.0, 0.1, random.Random(0))
    assert {split_of(one.identity) for one in asked} == {"validation"}
