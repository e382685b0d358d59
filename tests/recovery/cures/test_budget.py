"""What is fed to a method is what its schedule holds and its budget counts."""

from dataclasses import replace

import pytest

from recovery import InputError
from recovery.cures.schedule import Rollouts, Schedule, encode_example
from recovery.cures.stages import posttrain
from recovery.tokens.vocabulary import Vocabulary
from tests.recovery.training_kit import (
    ARMS,
    METHODS,
    arm,
    fit,
    plain_paths,
    recorded_rollouts,
    schedule_for,
    training_passes,
    training_run,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ARMS)
def test_a_recount_of_the_tokens_fed_to_sft_matches_the_budgets_count(small, tmp_path, name):
    with training_passes() as passes:
        facts = fit(small, "sft", tmp_path, name, compute={"micro_batch_tokens": 300})
    assert len(passes) > facts["steps"]
    assert sum(one["input_ids"].numel() for one in passes) == facts["tokens"]
    assert 3000 < facts["tokens"] <= 6000


@pytest.mark.parametrize("name", ARMS)
def test_a_recount_of_the_tokens_fed_to_stock_grpo_matches_the_budgets_count(small, tmp_path, name):
    """test_shared_grpo.py shows that the fast path has the same count."""
    with plain_paths(), training_passes() as passes:
        facts = fit(small, "grpo", tmp_path, name, compute={"micro_batch_tokens": 300})
    assert len(passes) > facts["steps"]
    assert sum(int(one["attention_mask"].sum()) for one in passes) == facts["tokens"]
    assert 3000 < facts["tokens"] <= 6000


@pytest.mark.parametrize("name", ARMS)
def test_grpo_rolls_out_the_schedules_prompts_in_order_in_the_arms_own_ids(small, tmp_path, name):
    with recorded_rollouts() as steps:
        fit(small, "grpo", tmp_path, name)
    vocabulary = Vocabulary.load(arm(small, name))
    assert [prompts for prompts, _ in steps] == [
        [vocabulary.encode(example.prompt) for example in step for _ in range(4)]
        for step in Schedule.load(small.stage("schedule.grpo.0")).steps
    ]


@pytest.mark.parametrize("rollouts", [None, Rollouts(4, 2)])
@pytest.mark.parametrize("budget", [2000, 5003, 9000])
def test_a_schedule_is_the_longest_that_the_dearer_arm_can_afford(small, budget, rollouts):
    steps = len(schedule_for(small, budget, rollouts).steps)
    longer = schedule_for(small, 2 * budget + 2000, rollouts).steps

    def worst(count, name):
        vocabulary = Vocabulary.load(arm(small, name))
        encoded = [encode_example(one, vocabulary) for step in longer[:count] for one in step]
        if rollouts is None:
            return sum(len(prompt + answer) for prompt, answer in encoded)
        return sum(4 * (len(prompt + answer) + 2) for prompt, answer in encoded)

    assert max(worst(steps, a) for a in ARMS) <= budget < max(worst(steps + 1, a) for a in ARMS)


def test_a_schedule_that_an_arm_cannot_afford_is_refused(small, tmp_path):
    schedule = replace(Schedule.load(small.stage("schedule.sft.0")), budget_tokens=1000)
    with pytest.raises(InputError, match="budget of 1,000"):
        posttrain(training_run(arm(small), tmp_path), schedule, METHODS["sft"])
