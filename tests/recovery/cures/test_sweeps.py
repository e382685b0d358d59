"""Choosing a method's settings and strata on validation problems."""

import json
import shutil
from itertools import islice
from statistics import fmean

import pytest

import recovery
from data_gen.examples import training_examples
from data_gen.problems import ProblemSettings, split_of
from recovery.cures.chooser import Candidate, ranked
from recovery.cures.mixing import Group, advice, measure_signal
from recovery.cures.sweep import Trial
from recovery.recipe.loader import load_recipe
from tests.recovery.conftest import SMALL, Finished

pytestmark = pytest.mark.slow

ARMS = ("subject", "comparator")
GRPO = {
    "learning_rates": [1e-3, 1e-2],
    "problems_per_step": 2,
    "stem_share": 0,
    "signal_groups": 60,
    "least_mixed": 0.3,
    "sweep": {"shots": [0, 1], "group_size": 8},
    "shortlist": {"budget_share": 0.5, "trials": 2},
}
ONLY_GRPO = {"posttraining.methods": "grpo", "posttraining.checkpoints": 0}


@pytest.fixture(scope="module")
def swept(small, tmp_path_factory):
    run = Finished(tmp_path_factory.mktemp("swept") / "run")
    shutil.copytree(small.root, run.root)
    recovery.run(SMALL, out=run.root, overrides=ONLY_GRPO | {"grpo": GRPO})
    return run


def test_the_best_early_trials_get_the_whole_budget_and_the_best_of_them_is_used(swept):
    def accuracy(label):
        return {
            a: swept.read(f"validate.grpo.{a}.{label}", "scores.json")["accuracy"] for a in ARMS
        }

    def tokens(label):
        return [swept.read(f"sweep.grpo.{a}.{label}", "training.json")["tokens"] for a in ARMS]

    early = {
        f"{rate}.group_size=8.shots={shots}": (rate, shots)
        for rate in (0.001, 0.01)
        for shots in (0, 1)
    }
    best = sorted(early, key=lambda label: -round(fmean(accuracy(label).values()), 9))[:2]
    finalists = {f"finalist{n}": early[label] for n, label in enumerate(best, 1)}
    found = swept.read("rate.grpo", "rate.json")
    assert [(t["learning_rate"], t["settings"]["shots"]) for t in found["trials"]] == list(
        finalists.values()
    )
    assert [t["accuracy"] for t in found["trials"]] == list(map(accuracy, finalists))
    assert max(map(max, map(tokens, early))) <= 3000 < min(map(max, map(tokens, finalists)))
    assert found["tokens"] == sum(sum(tokens(label)) for label in [*early, *finalists])
    winner = max(finalists, key=lambda n: (round(fmean(accuracy(n).values()), 9), -finalists[n][0]))
    for name, (rate, shots) in (*finalists.items(), ("0", finalists[winner])):
        planned = swept.read(f"schedule.grpo.{name}", "schedule.json")
        assert {len(one["problems"]) for step in planned["steps"] for one in step} == {shots + 1}
        assert planned["rollouts"]["group_size"] == 8
        for arm in ARMS:
            stage = f"grpo.{arm}.0" if name == "0" else f"sweep.grpo.{arm}.{name}"
            assert swept.read(stage, "training.json")["learning_rate"] == rate


def test_training_leaves_out_the_strata_in_which_both_arms_groups_were_seldom_mixed(swept):
    shots = swept.read("rate.grpo", "rate.json")["settings"]["shots"]
    names = [f"groups.grpo.{arm}.group_size=8.shots={shots}" for arm in ARMS]
    mixed = {}
    for group in (group for name in names for group in swept.read(name, "groups.jsonl")):
        rewards = {rollout["correct"] for rollout in group["rollouts"]}
        mixed.setdefault(group["stratum"], []).append(len(rewards) == 2)
    left_out = {name for name in mixed if fmean(mixed[name]) < 0.3}
    assert 0 < len(left_out) < len(mixed)
    drawn = swept.read("schedule.grpo.0", "manifest.json")["settings"]["examples"]
    drawn |= {"problems": load_recipe(SMALL).problems, "shots": shots}
    kept = (one.prompt for one in training_examples(**drawn) if one.stratum not in left_out)
    steps = swept.read("schedule.grpo.0", "schedule.json")["steps"]
    trained = [one["prompt"] for step in steps for one in step]
    assert trained == list(islice(kept, len(trained)))
    assert trained != [one.prompt for one in islice(training_examples(**drawn), len(trained))]


def test_the_report_and_its_bundle_show_what_was_chosen(swept, tmp_path):
    report = recovery.report(swept.root, bundle=tmp_path / "bundle")
    spending = report["spending"]["grpo"]
    assert (len(spending["sweep"]["early_trials"]), len(spending["sweep"]["trials"])) == (4, 2)
    sampled = swept.root.glob("stages/groups.*/groups.jsonl")
    groups = [json.loads(line) for path in sampled for line in path.read_text().splitlines()]
    assert spending["signal"]["tokens"] == sum(group["tokens"] for group in groups)
    page = (swept.root / "report.md").read_text()
    assert page.count("(chosen)") == 1
    assert f"{spending['sweep']['tokens'] + spending['signal']['tokens']:,}" in page
    assert recovery.report(tmp_path / "bundle") == report


def test_plan_sizes_every_stage_of_a_sweep(swept, tmp_path):
    found = recovery.plan(SMALL, out=tmp_path, overrides=ONLY_GRPO | {"grpo": GRPO})
    assert found["errors"] == []
    assert found["seconds"] > 0
    tokens = {stage["name"]: stage["tokens"] for stage in found["stages"]}
    assert tokens["sweep.grpo.subject.0.01.group_size=8.shots=1"] == 3000
    assert tokens["sweep.grpo.subject.finalist2"] == 6000


def test_a_study_without_a_signal_stops_before_grpo_and_says_what_to_change(small, tmp_path, cli):
    shutil.copytree(small.root, tmp_path / "run")
    sets = ["--set=grpo.signal_groups=8", "--set=grpo.temperature=100"]
    outcome = cli("run", SMALL, "--out", tmp_path / "run", *sets)
    assert outcome.code == 2
    assert "nothing to learn from" in outcome.err
    assert "grpo.spare_tokens" in outcome.err
    assert len(list(tmp_path.glob("run/stages/grpo.subject.0-*"))) == 1


def groups(count, correct, extracted=True, cut_off=False, stratum="a"):
    shared = {"text": "", "extracted": extracted, "cut_off": cut_off}
    rollouts = [shared | {"correct": one, "reward": float(one)} for one in correct]
    return [Group(stratum=stratum, prompt="", answer=[], rollouts=rollouts, tokens=0)] * count


@pytest.mark.parametrize(
    ("subject", "remedy"),
    [
        (groups(9, [True, True]), "harder problems"),
        (groups(9, [False, False]), "easier problems"),
        (groups(9, [False, False], extracted=False), "grpo.spare_tokens"),
        (groups(9, [False, False], extracted=False, cut_off=True), "grpo.spare_tokens"),
    ],
)
def test_the_advice_follows_from_the_worse_arms_rollouts(subject, remedy):
    found = measure_signal({"subject": subject, "comparator": groups(9, [True, False])}, 0, {})
    assert not found.has_signal
    assert remedy in advice(found, "grpo")


def test_strata_do_not_depend_on_which_arm_is_which():
    one = groups(3, [True, False]) + groups(4, [False, False], stratum="b")
    other = (
        groups(3, [True, True])
        + groups(3, [True, True], stratum="b")
        + groups(1, [True, False], stratum="b")
    )
    for arms in ((one, other), (other, one)):
        assert measure_signal(dict(zip(ARMS, arms, strict=True)), 0.5, {}).left_out == ["b"]
    nowhere = measure_signal(dict(zip(ARMS, (one, other), strict=True)), 0.9, {})
    assert (nowhere.has_signal, nowhere.left_out) == (False, [])
    assert "grpo.least_mixed" in advice(nowhere, "grpo")


def test_groups_are_sampled_on_validation_problems_with_training_shots():
    options = {"shots": 2, "wordings": "training", "stem_share": 0.3, "seed": 0}
    for example in islice(training_examples(ProblemSettings(), split="validation", **options), 50):
        assert list(map(split_of, example.problems)) == ["training", "training", "validation"]


def test_trials_rank_by_the_arms_mean_and_not_by_their_gap():
    def trial(rate, subject, comparator):
        return Candidate(Trial(learning_rate=rate), {"subject": subject, "comparator": comparator})

    trials = [trial(1, 0.5, 0.5), trial(3, 0.3, 0.9), trial(2, 0.4, 0.8)]
    assert [one.trial.learning_rate for one in ranked(trials)] == [2, 3, 1]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sft.sweep={group_size: [2, 4]}", "cannot cover group_size"),
        ("grpo.sweep={learning_rates: [1e-3]}", "listed in learning_rates"),
        ("grpo.sweep={shots: [1, 99]}", "shots cannot be 99"),
        ("grpo.sweep={shots: [true]}", "not true or false"),
        ("grpo.sweep={problems_per_step: [2k, 2000]}", "a value twice"),
        ("grpo.sweep={shots: []}", "lists no value"),
        ("grpo.sweep={least_mixed: [0, 0.2]}", "set signal_groups too"),
        ("sft.shortlist={trials: 2}", "drops none of the 2 trials"),
    ],
)
def test_a_sweep_that_cannot_run_is_refused(override, message):
    with pytest.raises(recovery.InputError, match=message):
        load_recipe(SMALL, [override])
