"""A study on the user's own problems, with the small study's arms as given checkpoints."""

import json

import pytest

import recovery
from data_gen.examples import Example
from data_gen.own.reading import read_problems
from data_gen.problems import ProblemSettings
from recovery.inference.rollouts import RolloutRule
from recovery.stages.pins import Pins
from recovery.steps.grpo import Grpo
from recovery.tokens.vocabulary import Vocabulary
from tests.data_gen.own.kit import products, write_problems
from tests.recovery import tiny
from tests.recovery.conftest import Finished
from tests.recovery.training_kit import UNTUNED_GRPO

pytestmark = pytest.mark.slow

FORMULAS = [(f"Add x to {n}x.", f"${n + 1}x$") for n in range(1, 40)]


@pytest.fixture
def recipe(small, tmp_path):
    arms = ("subject", "comparator")
    values = {
        "arms": {a: {"checkpoint": str(small.stage(f"pretrain.{a}") / "model")} for a in arms},
        "problems": {"file": write_problems(tmp_path / "own.csv", products(60) + FORMULAS)},
        "probe": {"items": 8, "shots": 1, "completion_bytes": 10},
        "posttraining": {"budget_tokens": 600, "seeds": 1},
        "sft": {"problems_per_step": 4, "shots": 1},
        "grpo": {"problems_per_step": 2, "group_size": 2, "shots": 1} | UNTUNED_GRPO,
        "compute": {"processes": 1, "engine": "transformers"},
    }
    (tmp_path / "own.yaml").write_text(json.dumps(values, ensure_ascii=False), encoding="utf-8")
    return tmp_path / "own.yaml"


def test_both_methods_train_on_the_file_and_the_forced_choice_is_not_checked(recipe, tmp_path):
    report, run = recovery.run(recipe, out=tmp_path / "run"), Finished(tmp_path / "run")
    splits = {one.identity: one.split for one in read_problems(str(tmp_path / "own.csv"))}
    rows = run.read("probe.subject", "results.jsonl")
    assert {splits[row["problem"]] for row in rows} == {"probe"}
    assert {row["answer"].startswith("$") for row in rows} == {True, False}
    for method in ("sft", "grpo"):
        trained = run.read(f"{method}.subject.0", "problems.json")
        assert {splits[identity] for identity in trained} == {"training"}
        assert report["methods"][method]["guards"]["likelihood"]["status"] == "not_checked"
    assert list(report["breakdowns"]) == ["task", "format"]
    assert report["training_wordings"] == "file"


def test_too_few_or_screened_problems_stop_a_study_before_anything_is_written(recipe, tmp_path):
    with pytest.raises(recovery.InputError, match=r"validation_items is 200"):
        recovery.run(recipe, out=tmp_path / "run", overrides=["sft.learning_rates=[0.1, 0.2]"])
    story = "A farmer sells eggs at the market on every single day of the week."
    write_problems(tmp_path / "own.csv", [(f"{story} {q}", a) for q, a in products(99)])
    (tmp_path / "gsm.jsonl").write_text(json.dumps({"question": story, "answer": "1"}))
    with pytest.raises(recovery.InputError, match=r"row \d+: the question overlaps"):
        screen = {"corpus.screen.path": tmp_path / "gsm.jsonl"}
        recovery.run(recipe, out=tmp_path / "run", overrides=screen)
    assert not (tmp_path / "run").exists()


def test_the_fingerprint_holds_the_content_of_the_file_and_not_its_path(tmp_path):
    def described(name, count):
        file = write_problems(tmp_path / name, products(count))
        return Pins(tmp_path / "pins.json").describe(ProblemSettings(file=file))

    assert described("a.csv", 5) == described("b.csv", 5) != described("a.csv", 6)


def test_the_reward_for_a_formula_is_the_probes_grade(tmp_path):
    vocabulary = Vocabulary.load(tiny.save_tokenizer(tmp_path, "byte_level"))
    rule, asked = RolloutRule(vocabulary, vocabulary.size), Example("", "", ["$x^2 + 2x + 1$"], [])
    texts = [" 1 + 2x + x^2\n", " (x+1)^2\n", " x^2 + 2x + 1"]
    rollouts = map(rule.rollout, vocabulary.encode_batch(texts))
    assert [Grpo().reward(asked, rollout) for rollout in rollouts] == [1, 0, 0]


def test_a_question_beyond_the_context_is_found_before_training(recipe, tmp_path):
    write_problems(
        tmp_path / "own.csv", [*products(60), *FORMULAS, ("How many 1s? " + "1 " * 3000, 3000)]
    )
    assert any("takes" in error and "context" in error for error in recovery.plan(recipe)["errors"])


def test_so_is_a_question_that_fits_only_without_its_shots(recipe, tmp_path):
    path = tmp_path / "own.csv"
    rows = [(f"What is {n} times 0? " + "1 " * 550, 0) for n in range(100, 140)]
    long = [p.question for p in read_problems(write_problems(path, rows)) if p.split == "training"]
    write_problems(path, [*products(60), *FORMULAS, *((question, 0) for question in long)])
    errors = recovery.plan(recipe, overrides={"posttraining.budget_tokens": "1M"})["errors"]
    assert any(error.startswith("the longest training example") for error in errors), errors
    assert not any("the question" in error for error in errors)
