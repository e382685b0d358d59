"""Where a rollout ends, and what it may cost."""

from dataclasses import replace
from unittest.mock import patch

import pytest
from trl import GRPOTrainer

from data_gen.examples import training_examples
from data_gen.problems import ProblemSettings
from evals.grader import grade
from recovery.cures.schedule import Meter, Rollouts, Schedule, encode_example, make_schedule
from recovery.cures.stages import posttrain
from recovery.inference.completion import ending
from recovery.inference.rollouts import RolloutRule
from recovery.steps.grpo import Grpo
from recovery.tokens.vocabulary import Vocabulary
from tests.recovery import tiny
from tests.recovery.training_kit import (
    plain_paths,
    recorded_rollouts,
    training_passes,
    training_run,
    weight_distance,
)

METHOD = Grpo(problems_per_step=4, group_size=8)


@pytest.mark.parametrize("kind", tiny.KINDS)
@pytest.mark.parametrize(
    ("text", "kept", "is_right"),
    [
        (" 12\nQ: 7", " 12\n", True),
        ("\n12\nQ: 7", "\n12\n", True),
        (" \n \n 12\nQ", " \n \n 12\n", True),
        (" 12\r7", " 12\r", True),
        ("\n13\n12\n", "\n13\n", False),
        ("\n12", "\n12", False),
    ],
)
def test_a_rollout_ends_and_is_graded_as_a_probes_completion(tmp_path, kind, text, kept, is_right):
    vocabulary = Vocabulary.load(tiny.save_tokenizer(tmp_path, kind))
    (ids,) = vocabulary.pieces([text.encode()])
    rule = RolloutRule(vocabulary, vocabulary.size)
    rollout = ids[: rule.length(ids, limit=99)]
    assert vocabulary.decode(rollout) == kept
    completion, cut_off = ending(vocabulary, ids, len(text))
    assert rule.rollout(rollout).grade(["12"]) == grade(completion, "12", cut_off=cut_off)
    assert rule.rollout(rollout).grade(["12"]).correct == is_right


def schedule(small, rollouts, budget=8000):
    problems = ProblemSettings(digits=[1, 2], largest=20, decimals=[0], list_length=3)
    return make_schedule(
        training_examples(problems, shots=0, wordings="probe", stem_share=0, seed=0),
        {"comparator": Meter(Vocabulary.load(small.stage("base") / "model"))},
        step_name="grpo",
        budget_tokens=budget,
        problems_per_update=4,
        rollouts=rollouts,
    )


def test_own_limits_keep_the_cap_and_spend_most_of_it(small, tmp_path):
    model = small.stage("base") / "model"
    own = schedule(small, Rollouts(8, 0))
    own.save(tmp_path)
    assert Schedule.load(tmp_path) == own
    with recorded_rollouts() as steps:
        spent = posttrain(training_run(model, tmp_path / "own"), own, METHOD)["tokens"]
    vocabulary = Vocabulary.load(model)
    limits = [len(encode_example(one, vocabulary)[1]) for one in own.examples for _ in range(8)]
    room = [a - len(b) for a, b in zip(limits, (r for _, s in steps for r in s), strict=True)]
    assert min(room) == 0
    assert 0.85 * 8000 < spent <= own.cost(Meter(vocabulary)).tokens <= 8000


def test_the_plain_path_cuts_what_it_wrote_by_the_same_rule(small, tmp_path):
    model, planned = small.stage("base") / "model", schedule(small, Rollouts(8, 0), 3000)
    fast, plain = (training_run(model, tmp_path / n, learning_rate=1e-5) for n in ("a", "b"))
    with recorded_rollouts() as steps:
        expected = posttrain(fast, planned, METHOD)
    overlong = [([[*ids, 50, 51] for ids in rollouts], None, None) for _, rollouts in steps]
    with plain_paths(), patch.object(GRPOTrainer, "_generate_single_turn", side_effect=overlong):
        assert posttrain(plain, planned, METHOD) == expected
    assert weight_distance(fast.out / "model", plain.out / "model") < 1e-6
    assert weight_distance(fast.out / "model", model) > 1e-5


def test_the_plain_path_writes_past_a_blank_line_and_counts_only_the_rollout(small, tmp_path):
    model, planned = small.stage("base") / "model", schedule(small, Rollouts(8, 0), 3000)
    # After a finished answer, the model's next token is a line end.
    blank = [[replace(e, prompt=e.prompt + e.completion) for e in s] for s in planned.steps]
    planned = replace(planned, budget_tokens=10**5, steps=blank)
    with plain_paths(), training_passes() as passes:
        facts = posttrain(training_run(model, tmp_path), planned, METHOD)
    assert sum(int(one["attention_mask"].sum()) for one in passes) == facts["tokens"]
    cost = planned.cost(Meter(Vocabulary.load(model)))
    assert 8 * (cost.prompt_tokens + 2 * cost.examples) < facts["tokens"] <= cost.tokens
