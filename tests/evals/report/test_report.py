"""What the report finds and says. Charts are slow to draw, so most tests read the Markdown."""

import re
import shutil

import pytest
from matplotlib.figure import Figure

from evals.report import phrases
from evals.report.as_markdown import as_markdown
from evals.report.bundle import latex_table
from evals.report.charts.marks import Mark, Series
from evals.report.charts.shares import forest
from evals.report.content import gather
from evals.report.sections import compose
from evals.run_folder.reader import read_run_folder
from evals.run_folder.record import read_record, record_analysis
from recovery.exports.card import model_card
from recovery.exports.choice import choose
from tests.evals.synthetic_run import STEADY, SyntheticRun, edit, stage_file, write

pytestmark = pytest.mark.slow


def view(folder):
    run = read_run_folder(folder)
    found = gather(run)
    return found, as_markdown(compose(found, run))


def set_analysis(folder, **changes):
    edit(folder / "study.json", lambda study: study | {"analysis": study["analysis"] | changes})


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    study = SyntheticRun(
        items=100,
        after={"sft": (0.7, 0.7), "grpo": (0.6, 0.65), "abacus": (0.2, 0.6)},
        exploratory=("abacus",),
        seeds=(0, 1, 2),
        checkpoints=(5,),
        rescue=((0.4, 0.6), (0.6, 0.7)),
        sweep=True,
    )
    folder = study.write(tmp_path_factory.mktemp("full"))
    set_analysis(folder, standard_items=40)
    return folder, *view(folder)


def test_the_headline_gives_the_declared_methods_only(full):
    _, found, text = full
    assert found["verdict"] == "supported"
    assert re.findall(r"\d+\.\d", found["headline"]) == ["30.0", "103.3", "86.7", "47.1"]
    assert "abacus" not in found["headline"]
    assert "| SFT | 103.3% (" in text.split("\n## ")[0]
    assert "abacus (exploratory) |" not in text.split("\n## ")[0]
    assert "Exploratory, outside the verdict\n\n|  | abacus (exploratory) |" in text
    assert "conditional on these runs" not in found["headline"]
    assert not any(one.startswith(("SFT has", "GRPO has")) for one in found["cautions"])


def test_the_standard_probe_is_the_first_items(full):
    folder, found, text = full
    right = []
    path = stage_file(folder, "probe.subject", "results.jsonl")
    edit(path, lambda rows: right.extend(row["correct"] for row in rows[:120]) or rows)
    before = found["first_items"]["before"]
    assert (before["items"], before["prompts"]) == (40, 120)
    assert before["subject_accuracy"] == pytest.approx(sum(right) / 120)
    assert "The first 40 items (120 prompts)" in text
    assert not found["first_items"]["is_standard_probe"]


def test_curves_count_the_subjects_tokens_and_end_at_the_result(full):
    _, found, _ = full
    curve = found["curves"]["sft"]
    assert [point["tokens"] for point in curve] == [12_500, 50_000]
    assert curve[0]["recovered_share"]["estimate"] == pytest.approx(0.5)
    assert curve[1]["recovered_share"]["ci"] == found["methods"]["sft"]["recovered_share"]["ci"]


def test_costs_and_budget_are_those_of_the_files(full):
    text = full[2]
    # 50,000 tokens closed 31 of 30 points, and 200,000 closed 20.
    assert "| SFT | 50k | 1.61k | 484 (" in text
    assert "| Pretraining with math | 200k | 10k | 3k (" in text
    assert "| Reference | 1B | – | 21.2M (17M to 28M) |" in text
    assert "| abacus (exploratory) | 50k | – | none recovered |" in text
    assert "| SFT | 50,000 (100.0% used) | 45,000 (90.0% used) | 12,345 |" in text


def test_gaps_rescue_and_other_endpoints(full):
    _, found, text = full
    assert found["base"]["before"]["subject"]["estimate"] == pytest.approx(-0.5)
    assert found["base"]["methods"]["grpo"]["comparator"]["estimate"] == pytest.approx(-0.15)
    assert "The measured rescue fraction is 50.0% (" in text
    assert "| Subject after SFT | 1.100 | 1.300 |" in text
    assert "| Before | 40.0% | 70.0% | −30.0 (" in text


@pytest.mark.parametrize("column", ["task", "format", "digits"])
def test_a_breakdown_adds_up_to_the_whole(full, column):
    parts = full[1]["breakdowns"][column]
    assert len(parts) > 1
    for stage, whole in (
        (lambda p: p["before"], -0.3),
        (lambda p: p["methods"]["sft"]["after"], 0.01),
    ):
        total = sum(stage(part)["deficit"] * stage(part)["prompts"] for part in parts)
        assert total / 300 == pytest.approx(whole)


def test_samples_pair_the_same_prompt_whatever_the_order_of_the_files(tmp_path):
    SyntheticRun(items=20).write(tmp_path)
    expected = view(tmp_path)[0]["samples"]
    for stage in ("probe.comparator", "probe.sft.subject.0"):
        edit(stage_file(tmp_path, stage, "results.jsonl"), lambda rows: rows[7:] + rows[:7])
    assert view(tmp_path)[0]["samples"] == expected
    outcomes = [[row["correct"] for row in sample["before"].values()] for sample in expected]
    assert outcomes == [[False, True], [False, False], [True, True]]
    assert expected[0]["before"]["comparator"]["completion"] == " " + expected[0]["answer"]


@pytest.mark.parametrize(
    ("before", "after", "verdict", "words"),
    [
        ((0.3, 0.6), {"sft": (0.7, 0.7)}, "supported", "47.1%, conditional on these runs."),
        ((0.3, 0.6), {"sft": (0.35, 0.8)}, "refuted", "widened the gap by 50.0%, which is signif"),
        ((0.3, 0.6), {"sft": (0.39, 0.7)}, "refuted", "not clearly change the gap (share: −5.6%)"),
        ((0.3, 0.6), {"sft": (0.42, 0.7)}, "refuted", "not clearly change the gap (share: 5.6%)"),
        ((0.3, 0.6), {"a": (0.7, 0.7), "b": (0.4, 0.8)}, "refuted", "and b fell significantly"),
        ((0.3, 0.6), {"sft": (0.5, 0.65)}, "inconclusive", "leaves open whether it beats"),
        ((0.3, 0.6), {"sft": (0.3, 0.3)}, "inconclusive", "A guard fired for SFT:"),
        ((0.3, 0.6), {"a": (0.3, 0.3), "b": (0.4, 0.8)}, "refuted", "A guard fired for a:"),
        ((0.3, 0.6), {}, "inconclusive", "no method was declared"),
        ((0.3, 0.6), {"sft": (0.95, 1.0)}, "supported", "near its ceiling"),
        ((0.6, 0.3), {"sft": (0.7, 0.7)}, "no_deficit", "a difference of +30.0 points"),
        ((0.5, 0.5), {"sft": (0.7, 0.6)}, "no_deficit", "No loss was shown"),
    ],
)
def test_each_verdict_is_put_in_words(tmp_path, before, after, verdict, words):
    found, text = view(SyntheticRun(before=before, after=after, **STEADY).write(tmp_path))
    assert found["verdict"] == verdict
    assert words in found["headline"]
    assert found["headline"] in text
    assert ("| SFT | 50k | – | no deficit |" in text) == (verdict == "no_deficit")


@pytest.mark.parametrize("after", [(0.7, 0.7), (0.35, 0.8)])
def test_nothing_says_that_one_seed_beat_the_reference_or_fell_short(tmp_path, after):
    found, text = view(SyntheticRun(after={"sft": after}).write(tmp_path))
    assert found["verdict"] == found["methods"]["sft"]["verdict"] == "inconclusive"
    assert "| does not apply (one seed) | inconclusive |" in text
    assert "| Significantly above the reference | does not apply (one seed) |" in text
    card = model_card(read_run_folder(tmp_path), found, choose(found, None, None), [])
    for words in (text, latex_table(found), card):
        assert "One seed is too few to judge SFT" in words
        assert not re.search("significantly (more|less|short)|SFT (beat|fell)|passes", words)


def test_runs_that_different_graders_rewarded_are_told(tmp_path):
    SyntheticRun(items=20).write(tmp_path)
    assert view(tmp_path)[0]["warnings"] == []
    edit(stage_file(tmp_path, "grpo.subject.0", "manifest.json"), lambda m: m | {"grader": 1})
    (warning,) = view(tmp_path)[0]["warnings"]
    assert "runs of GRPO" in warning and "Repeat `recovery run`" in warning


FAULTS = [
    ("training.json", lambda summary: summary | {"tokens": 50_001}),
    ("metrics.jsonl", lambda steps: [*steps, {"step": 21, "tokens": 50_001}]),
    ("problems.json", lambda problems: [*problems, "probe:19"]),
]


@pytest.mark.parametrize(("file", "change"), FAULTS)
def test_an_overspent_budget_or_a_leak_in_one_run_is_invalid(tmp_path, file, change):
    SyntheticRun(items=20, seeds=(0, 1)).write(tmp_path)
    edit(stage_file(tmp_path, "grpo.comparator.1", file), change)
    found, text = view(tmp_path)
    assert found["verdict"] == "invalid"
    assert found["headline"].startswith("This study gives no answer: training with GRPO ")
    assert not found["methods"]["sft"]["faults"]
    assert "| validity | invalid |" in text


def test_guards_are_fed_from_the_files(tmp_path):
    SyntheticRun(items=20).write(tmp_path)
    edit(stage_file(tmp_path, "grpo.subject.0", "training.json"), lambda t: t | {"mixed_groups": 0})
    edit(
        stage_file(tmp_path, "probe.sft.comparator.0", "bits_per_byte.json"),
        lambda scores: scores | {"english": 1.03},
    )
    methods = view(tmp_path)[0]["methods"]
    assert [methods[m]["guards"]["forgetting"]["status"] for m in methods] == ["fired", "passed"]
    assert methods["grpo"]["guards"]["signal"]["status"] == "fired"


def test_diverged_training_is_reported(tmp_path):
    SyntheticRun(items=20).write(tmp_path)
    nan = float("nan")
    edit(
        stage_file(tmp_path, "probe.sft.subject.0", "bits_per_byte.json"),
        lambda b: b | {"polish": nan},
    )
    edit(
        stage_file(tmp_path, "sft.subject.0", "metrics.jsonl"),
        lambda r: [r[0], r[1] | {"loss": nan}],
    )
    found, text = view(tmp_path)
    assert "| Subject after SFT | 1.100 | not finite |" in text
    assert "→ not finite" in text
    assert found["methods"]["sft"]["guards"]["forgetting"]["status"] != "passed"


def test_changes_of_the_analysis_are_listed_with_what_had_been_seen(tmp_path):
    SyntheticRun(items=20).write(tmp_path)
    (first,) = read_record(tmp_path)
    assert "It has not changed since." in view(tmp_path)[1]
    manifest = stage_file(tmp_path, "probe.sft.subject.0", "manifest.json")
    edit(manifest, lambda m: m | {"finished": "2001-01-01T00:00:00+00:00"})
    record_analysis(tmp_path, first.settings | {"methods": ["sft"]})
    found, text = view(tmp_path)
    assert first.hash in text
    assert found["record"]["entries"][0]["probes_seen"] == 1
    change = {"key": "methods", "from": ["sft", "grpo"], "to": ["sft"]}
    assert found["record"]["entries"][1]["changes"] == [change]
    opening = text.split("\n## ")[0]
    assert "was not recorded before the first post-training result" in opening
    assert "changed once" in opening


def test_a_sweep_and_the_first_probes_may_come_before_the_record(tmp_path):
    SyntheticRun(items=20, sweep=True, lone_subjects=(0.4, 0.6), seeds=(0, 1, 2)).write(tmp_path)
    for stage in ("validate.sft.subject.0.001", "probe.subject", "probe.rescue.with_math"):
        manifest = stage_file(tmp_path, stage, "manifest.json")
        edit(manifest, lambda m: m | {"finished": "2001-01-01T00:00:00+00:00"})
    found, text = view(tmp_path)
    assert "before any post-training probe had finished" in text
    assert not found["record"]["altered_files"]
    assert not found["record"]["unrecorded_changes"]


def test_edits_behind_the_records_back_are_said_at_the_top(tmp_path):
    SyntheticRun(items=20).write(tmp_path)
    set_analysis(tmp_path, bootstrap_seed=7)
    path = stage_file(tmp_path, "probe.sft.subject.0", "results.jsonl")
    edit(path, lambda rows: [row | {"correct": True} for row in rows])
    found, text = view(tmp_path)
    change = {"key": "analysis.bootstrap_seed", "from": 0, "to": 7}
    assert found["record"]["unrecorded_changes"] == [change]
    assert found["record"]["altered_files"] == [path.relative_to(tmp_path).as_posix()]
    opening = text.split("\n## ")[0]
    assert "differs from the last one that was recorded" in opening
    assert "1 file changed after being written" in opening


def test_checkpoints_of_a_very_short_run_may_share_a_step(tmp_path):
    SyntheticRun(items=20, checkpoints=(1, 1, 20)).write(tmp_path)
    assert [point["tokens"] for point in view(tmp_path)[0]["curves"]["sft"]] == [2_500, 50_000]


def test_unused_attempts_are_listed_and_unfinished_ones_are_not(tmp_path):
    SyntheticRun(items=20).write(tmp_path)
    for stage, copy in [
        ("sft.subject.0", "sft.subject.0-aaaa"),
        ("probe.sft.subject.0", "probe.sft.subject.0-bbbb"),
        ("grpo.subject.0", "grpo.subject.0-cccc.partial"),
        ("pretrain.subject", "pretrain.subject-dddd"),
    ]:
        shutil.copytree(stage_file(tmp_path, stage, ""), tmp_path / "stages" / copy)
    manifest = tmp_path / "stages" / "sft.subject.0-aaaa" / "manifest.json"
    edit(manifest, lambda m: m | {"settings": {"learning_rate": 0.5}})
    found, text = view(tmp_path)
    attempts = {attempt["stage"]: attempt["accuracy"] for attempt in found["record"]["attempts"]}
    assert attempts == {"sft.subject.0": None, "probe.sft.subject.0": pytest.approx(0.7)}
    assert "learning_rate: 0.5 → 0.001" in text


def test_training_on_the_probes_wordings_is_said_at_the_top(tmp_path):
    SyntheticRun(items=20).write(tmp_path)
    edit(tmp_path / "study.json", lambda study: study | {"training_wordings": "both"})
    assert "probe's own wordings" in view(tmp_path)[1].split("\n## ")[0]


@pytest.mark.parametrize(
    ("ci", "excluded", "words", "bars", "arrows"),
    [
        ([0.5, 0.9], None, "50.0% to 90.0%", 1, ""),
        ([0.5, 40], None, "50.0% to over 500%", 1, ">"),
        ([-2128.249, 0.9], None, "under −500% to 90.0%", 1, "<"),
        ([-30, 40], None, "too wide to tell", 1, "<>"),
        ([None, None], None, "unbounded", 1, "<>"),
        ([None, None], [0.1, 0.3], "unbounded, except 10.0% to 30.0%", 2, "<>"),
    ],
)
def test_an_open_interval_is_written_and_drawn_as_open(ci, excluded, words, bars, arrows):
    share = {"estimate": 0.7, "ci": ci, "excluded": excluded}
    assert str(phrases.share(share)) == f"70.0% ({words})"
    axes = Figure().add_subplot()
    forest(axes, [Series("sft", "red", [Mark.of_share(0, share)])], 0.5, None)
    lines = [line for line in axes.lines if line.get_color() == "red"]
    assert sum(len(line.get_xdata()) == 2 for line in lines) == bars
    assert "".join(line.get_marker() for line in lines if line.get_marker() in "<>") == arrows


def test_no_rescue_fraction_is_shown_when_there_was_nothing_to_rescue(tmp_path):
    found, text = view(SyntheticRun(base=0.5, lone_subjects=(0.8, 0.55)).write(tmp_path))
    assert not found["rescue"]["has_gap"]
    assert "nothing to rescue" in text
    assert "rescue fraction" not in text


def test_carries_are_those_of_sums_and_differences(full):
    parts = full[1]["breakdowns"]["carries"]
    assert sum(part["before"]["items"] for part in parts) == 50
    assert sum(part["methods"]["sft"]["after"]["items"] for part in parts) == 50


def test_given_arms_get_no_claim_of_a_cause(tmp_path):
    folder = SyntheticRun(pretrained=False).write(tmp_path)
    recipe = {"arms": {arm: {"checkpoint": "mine"} for arm in ("subject", "comparator")}}
    edit(folder / "study.json", lambda study: study | {"recipe": recipe})
    found, _ = view(folder)
    assert found["headline"].startswith("The subject was 30.0 points behind")
    assert "given as checkpoints" in latex_table(found)


def test_earlier_verdicts_and_a_dropped_method_are_told(tmp_path):
    folder = SyntheticRun().write(tmp_path)
    write(folder / "earlier/1/report.json", {"verdict": "refuted", "headline": "It fell short."})
    record_analysis(folder, {"posttraining": {"methods": ["sft", "grpo"], "seeds": 1}})
    edit(folder / "study.json", lambda study: study | {"methods": ["sft"]})
    found, text = view(folder)
    assert "Earlier studies in this folder gave: refuted." in found["cautions"]
    assert "| earlier/1 | refuted | It fell short. |" in text
    assert [one["key"] for one in found["record"]["unrecorded_changes"]] == ["posttraining.methods"]


def test_fewer_seeds_than_the_recipe_planned_decide_nothing(tmp_path):
    folder = SyntheticRun(**STEADY).write(tmp_path)
    edit(folder / "study.json", lambda study: study | {"recipe": {"posttraining": {"seeds": 5}}})
    assert view(folder)[0]["verdict"] == "inconclusive"


def test_another_reference_does_not_inherit_the_cost_of_h51s(tmp_path):
    folder = SyntheticRun().write(tmp_path)
    edit(folder / "study.json", lambda study: study | {"analysis": {"reference": 0.3}})
    found, text = view(folder)
    assert found["reference_tokens"] is None
    assert "| Reference | 1B" not in text


def test_an_exploratory_method_that_wrecks_both_arms_is_not_passed_off_as_a_recovery(tmp_path):
    study = SyntheticRun(after={"sft": (0.7, 0.7), "fone": (0.05, 0.05)}, exploratory=("fone",))
    found, _ = view(study.write(tmp_path))
    assert found["methods"]["fone"]["recovered_share"]["estimate"] == 1
    assert "The share of fone is no sign of recovery, as the damage guard" in latex_table(found)
