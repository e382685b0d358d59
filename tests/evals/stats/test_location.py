"""Where the loss lies, each method's own verdict, and the log-probability share."""

import numpy as np
import pytest
from scipy import stats

from evals.report import phrases
from evals.report.as_markdown import as_markdown
from evals.report.content import gather
from evals.report.content.headline import headline
from evals.report.content.loss import describe
from evals.report.sections import compose
from evals.report.sections.setup import setup
from evals.results import Pair
from evals.run_folder.reader import read_run_folder
from evals.stats.analysis import analyse
from evals.stats.inputs import MethodRuns
from evals.stats.location import locate
from tests.evals.outcomes import SETTINGS, judged, judged_steadily, pair, results, steady
from tests.evals.synthetic_run import TASKS, SyntheticRun, edit

ROWS = np.arange(1200)
TASK, IS_SYMBOLIC = np.array(TASKS)[ROWS // 3 % 4], ROWS % 3 == 0
UNLUCKY = np.random.default_rng(0).random(1200) < 0.4


def losing(where):
    return Pair(results(~(where & UNLUCKY), task=TASK), results(np.ones(1200), task=TASK))


def sentences(before, after):
    found = judged(before, after).to_json()
    return describe(found, locate(before, {"sft": [after]}))


@pytest.mark.parametrize(
    ("where", "words"),
    [
        (~IS_SYMBOLIC, "is greater in the worded formats"),
        (ROWS >= 0, "is not clearly different"),
        (IS_SYMBOLIC, "is greater in the symbolic format"),
    ],
)
def test_the_worded_formats_are_named_and_set_against_the_symbolic_one(where, words):
    first = sentences(losing(where), losing(where))[0]
    assert words in first and "(english and polish)" in first


def test_the_format_that_holds_the_loss_is_named():
    before = losing(ROWS % 3 == 2)
    parts = [one["deficit_part"]["estimate"] for one in locate(before, {})["each_format"]]
    assert parts == pytest.approx([0, 0, before.subject.accuracy - 1])
    assert "By format, the loss lies mostly (100.0%) in polish;" in sentences(before, before)[1]


def test_the_reading_loss_is_paired_by_item():
    lost = ((ROWS % 2 == 0) & UNLUCKY).reshape(-1, 3).astype(float)
    expected = stats.ttest_rel(lost[:, 0], lost[:, 1:].mean(axis=1)).confidence_interval()
    assert locate(losing(ROWS % 2 == 0), {})["formats"]["reading"]["ci"] == pytest.approx(expected)


def test_the_tasks_parts_add_up_and_are_named():
    before, after = losing(TASK != "addition"), losing(np.isin(TASK, ["subtraction", "comparison"]))
    parts = locate(before, {"sft": [after]})["tasks"]
    assert sum(p["deficit_part"]["estimate"] for p in parts) == pytest.approx(
        before.subject.accuracy - 1
    )
    gain = after.subject.accuracy - before.subject.accuracy
    assert [p["closed_part"]["sft"]["estimate"] for p in parts] == pytest.approx([0, 0, 0, gain])
    _, loss, closed = sentences(before, after)
    assert "by task, it is spread out" in loss
    assert "(100.0%) in sorting" in closed


def test_a_recovery_that_may_be_chance_is_not_placed():
    before, after = losing(ROWS >= 0), losing((TASK != "sorting") | (ROWS > 30))
    assert after.subject.accuracy > before.subject.accuracy
    assert not any("closed" in sentence for sentence in sentences(before, after))


@pytest.mark.parametrize(
    ("behind", "words"),
    [
        ((180, 42, 42, 36), "lies mostly (60.0%) in addition."),
        ((120, 120, 30, 30), "lies mostly (80.0%) in addition and subtraction."),
        (
            (90, 90, 90, -60),
            "spread out, not counting sorting, which went the other way",
        ),
    ],
)
def test_a_task_is_named_if_it_holds_most_of_the_loss_or_goes_against_it(behind, words):
    wrong, place = np.array(behind)[ROWS // 3 % 4], ROWS // 12 * 3 + ROWS % 3
    before = Pair(results(place >= wrong, task=TASK), results(place >= -wrong, task=TASK))
    assert words in sentences(before, before)[1]


def test_without_a_symbolic_format_only_the_tasks_are_placed():
    worded = losing(TASK == "sorting").where("format", "polish")
    assert locate(worded, {})["formats"] is None


def test_each_method_has_its_own_verdict_and_the_headline_says_so():
    after = {"sft": pair(0.7, 0.7), "grpo": pair(0.6, 0.7), "extra": pair(0.7, 0.7)}
    methods = [MethodRuns(name, steady(one), name != "extra") for name, one in after.items()]
    found = analyse(pair(0.5, 0.7), methods, SETTINGS).to_json()
    assert found["verdict"] == "inconclusive"
    assert [m["verdict"] for m in found["methods"].values()] == ["supported", "inconclusive", None]
    wordings = dict.fromkeys(after, "training")
    origin = {"training_wordings": "training", "wordings": wordings, "arms_given": False}
    answer = headline(found | origin)
    assert "SFT beat the reference" in answer
    assert "for GRPO that stays open" in answer


def test_the_log_probability_share_is_fiellers_and_decides_nothing():
    rng = np.random.default_rng(1)
    gaps = rng.normal([[-0.4], [-0.1]], 0.3, (2, 3000))

    def stage(accuracy, gap):
        plain = pair(accuracy, 0.7)
        scores = (gap - 2, np.full(3000, -2.0))
        arms = zip((plain.subject, plain.comparator), scores, strict=True)
        return Pair(*(results(one.column("correct"), answer_logprob=s) for one, s in arms))

    found = judged_steadily(stage(0.5, gaps[0]), stage(0.5, gaps[1]))
    share, (before, after) = found.methods["sft"].logprob_share, gaps.reshape(2, -1, 3).mean(axis=2)
    assert share.estimate == pytest.approx(1 - after.mean() / before.mean())
    for end in share.ci:
        assert stats.ttest_1samp(after - (1 - end) * before, 0).pvalue == pytest.approx(0.05)
    assert share.ci[0] > 0.7
    gains = found.methods["sft"].logprob_gains
    assert gains["subject"].ci == pytest.approx(
        stats.ttest_rel(after, before).confidence_interval()
    )
    assert gains["comparator"].estimate == 0
    assert found.verdict == "refuted"
    ahead = judged(stage(0.5, -gaps[0]), stage(0.5, gaps[1]))
    assert ahead.methods["sft"].logprob_share is None


@pytest.mark.slow
def test_the_page_gives_the_set_up_and_the_references_origin(tmp_path):
    run = read_run_folder(SyntheticRun().write(tmp_path))
    found = gather(run)
    page = as_markdown(compose(found, run))
    setup = page.partition("## Set-up")[2].partition("## ")[0]
    assert all(fact in setup for fact in ("60 items", "50,000", "Qwen2.5-1.5B", "another gap"))
    assert str(phrases.share(found["methods"]["sft"]["logprob_share"])) in page
    assert str(phrases.nats(found["methods"]["sft"]["logprob_gains"]["comparator"])) in page


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ({"dataset": "lab/web", "path": "own.jsonl"}, "own.jsonl"),
        ({"dataset": "lab/web", "path": None}, "lab/web"),
        ({"generated": "polish"}, "generated"),
    ],
)
def test_the_set_up_names_the_text_that_was_read(tmp_path, source, named):
    recipe = {
        "pretraining": {"steps": 2, "step_tokens": 8},
        "corpus": {"sources": {"polish": source | {"share": 1}}},
    }
    SyntheticRun(items=20, after={}).write(tmp_path)
    edit(tmp_path / "study.json", lambda study: study | {"recipe": recipe})
    run = read_run_folder(tmp_path)
    rows = dict(setup(gather(run), run).blocks[0].rows)
    assert rows["Pretraining"].endswith(f"100% polish ({named}).")
