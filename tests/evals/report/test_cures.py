"""Recovery pretraining beside post-training: shares, curves, cost, wordings and mistakes."""

import json
import re

import pytest
from matplotlib.figure import Figure
from pytest import approx

from evals.pilot import power
from evals.report.as_markdown import as_markdown
from evals.report.bundle import latex_table
from evals.report.content import gather
from evals.report.sections import compose
from evals.run_folder.reader import read_run_folder
from recovery.exports.card import model_card
from recovery.exports.choice import choose
from tests.evals.synthetic_run import STEADY, SyntheticRun, edit, stage_file

pytestmark = pytest.mark.slow

RESCUE = ((0.3, 0.6), (0.4, 0.6))


def findings(folder, **study):
    """Report on a small study of SFT and of recovery pretraining with four times its tokens."""
    study = {"after": {"sft": (0.55, 0.6)}, "rescue": RESCUE} | study
    return gather(read_run_folder(SyntheticRun(**study).write(folder)))


def page(folder, found):
    return as_markdown(compose(found, read_run_folder(folder)))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = SyntheticRun(
        after={"sft": (0.55, 0.6), "grpo": (0.3, 0.35)},
        rescue=((0.3, 0.6), (0.65, 0.8)),
        seeds=(0, 1, 2),
        checkpoints=(5,),
        checkpoint_seeds=1,
        checkpoint_items=20,
        wordings={"grpo": "both"},
    ).write(tmp_path_factory.mktemp("cures"))
    lora, adapter = {"settings": {"lora": {"rank": 8}}}, {"model/adapter/a": {"sha256": ""}}
    # GRPO has the setting, and stands for a method that does not take it.
    for method, change in {"sft": lora | {"outputs": adapter}, "grpo": lora}.items():
        edit(stage_file(folder, f"{method}.subject.0", "manifest.json"), lambda m, c=change: m | c)
    edit(folder / "study.json", lambda s: s | {"recipe": {"posttraining": {"seeds": 3}}})
    found = gather(read_run_folder(folder))
    return folder, found, page(folder, found)


def rows(folder, stage):
    path = stage_file(folder, stage, "results.jsonl")
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_pretraining_has_a_share_but_no_budget_and_no_verdict(study):
    _, found, text = study
    method = found["methods"]["with_math"]
    assert method["recovered_share"]["estimate"] == approx(0.5)
    assert (method["faults"], method["verdict"], method["declared"]) == ([], None, False)
    assert "| Pretraining with math | 200,000 (no cap) |" in text
    assert "exploratory" not in text.lower().partition("## provenance")[0]
    assert "with_math" not in text.replace("\\", "").partition("## Training")[0]
    assert len(found["contrasts"]) == 6


def test_the_rescue_fraction_comes_with_the_comparators_gain_from_math(study):
    assert "moved the subject by +35.0 points, and the comparator by +20.0." in study[2]


def unchecked(found):
    return [one for one in found["cautions"] if one.startswith("Guards not checked")]


def test_a_caution_names_each_guard_that_was_not_checked(study):
    assert unchecked(study[1]) == [
        "Guards not checked for SFT: signal.",
        "Guards not checked for Pretraining without math and Pretraining with math: "
        "validity and signal.",
    ]


def test_grpo_that_lacks_an_arms_rewards_gets_a_caution(tmp_path):
    folder = SyntheticRun(after={"grpo": (0.55, 0.6)}, seeds=(0,)).write(tmp_path)
    assert unchecked(gather(read_run_folder(folder))) == []
    facts = stage_file(folder, "grpo.subject.0", "training.json")
    edit(facts, lambda recorded: recorded | {"mixed_groups": None})
    found = gather(read_run_folder(folder))
    assert unchecked(found) == ["Guards not checked for GRPO: signal."]
    assert "Only one arm's rewards" in found["methods"]["grpo"]["guards"]["signal"]["detail"]


def test_a_damaged_comparator_is_marked_beside_all_that_its_method_closed(study):
    text = study[2]
    for place in ("Closed by {} |", "what {} closed", "(minus {})", "| SFT | {} |", "| {}, seed 0"):
        assert place.format("GRPO (comparator fell)") in text
    assert "SFT (comparator fell)" not in text


def test_lone_subjects_give_the_same_rescue_fraction_and_are_no_methods(study, tmp_path):
    found = findings(tmp_path, rescue=None, lone_subjects=(0.3, 0.65))
    lone = found["rescue"]
    assert lone["fraction"]["estimate"] == approx(0.7)
    assert lone["fraction"]["ci"] == study[1]["rescue"]["fraction"]["ci"]
    assert (lone["tokens"], study[1]["rescue"]["tokens"]) == (10**7, 200_000)
    assert list(found["methods"]) == ["sft"]
    assert "| Recovery pretraining with math | 1.000 | 1.200 |" in page(tmp_path, found)


def test_a_checkpoint_is_compared_with_before_on_its_own_items(study):
    folder, found, _ = study

    def gap(subject, comparator):
        right = [sum(r["correct"] for r in rows(folder, s)[:60]) for s in (subject, comparator)]
        return right[0] - right[1]

    before = gap("probe.subject", "probe.comparator")
    after = gap("probe.sft.subject.0.5", "probe.sft.comparator.0.5")
    point, end = found["curves"]["sft"]
    assert before / 60 != approx(found["before"]["deficit"])
    assert point["recovered_share"]["estimate"] == approx(1 - after / before)
    assert [(one["items"], one["seeds"]) for one in (point, end)] == [(20, 1), (60, 3)]


def test_the_plot_holds_the_cures_alone_and_crosses_out_a_damaged_comparator(study):
    folder, found, text = study
    assert [curve[-1]["comparator_damaged"] for curve in found["curves"].values()] == [
        *(False, True, False, False)
    ]
    assert re.search(r"\| GRPO \|.*comparator fell\) \|", text)
    assert re.search(r"After GRPO &.*comparator fell", latex_table(found))
    (chart,) = (c for c in compose(found, read_run_folder(folder)).charts() if c.name == "recovery")
    chart.draw(axes := Figure().add_subplot())
    assert axes.get_xlim()[1] < 250_000
    crosses = [y for line in axes.lines if line.get_marker() == "x" for y in line.get_ydata()]
    assert crosses == [point["recovered_share"]["estimate"] for point in found["curves"]["grpo"]]


@pytest.mark.parametrize(
    ("sft", "with_math", "checkpoints", "expected"),
    [
        ((0.55, 0.6), (0.35, 0.6), (5,), (4, None, True)),
        ((0.55, 0.6), (0.53, 0.6), (), (4, None, False)),
        ((0.5, 0.6), (0.55, 0.6), (5,), (1, 4, False)),
        ((0.4, 0.6), (0.6, 0.6), (5,), (None, 1, False)),
        ((0.4, 0.6), (0.6, 0.6), (), (None, 4, True)),
        # It recovered nothing, or only by its comparator's fall.
        ((0.3, 0.6), (0.4, 0.6), (), (None, None, False)),
        ((0.3, 0.3), (0.4, 0.6), (), (None, None, False)),
        # Pretraining that wrecks the comparator has not reached the share.
        ((0.55, 0.6), (0.3, 0.3), (), (4, None, False)),
    ],
)
def test_a_tokens_worth_is_read_off_the_measured_points(
    tmp_path, sft, with_math, checkpoints, expected
):
    study = {"after": {"sft": sft}, "rescue": (RESCUE[0], with_math), "checkpoints": checkpoints}
    worth = findings(tmp_path, **study)["token_worth"][-1]
    assert (worth["more_than"], worth["at_most"], worth["is_shown"]) == expected
    assert worth["sentence"].startswith("A token") == worth["is_shown"]


def test_a_measured_reference_brings_its_interval_and_tokens(tmp_path):
    found = findings(tmp_path, analysis={"reference": "measured"}, **STEADY)
    assert found["reference"] == approx(0.2) and found["verdict"] == "supported"
    assert found["reference_ci"] == found["rescue"]["fraction"]["ci"]
    assert found["reference_tokens"] == 200_000
    assert "It is this study's reference." in page(tmp_path, found)
    assert power(pilot=tmp_path)["assumptions"]["reference"] == approx(0.2)


def test_a_reference_that_could_not_be_measured_is_drawn_and_written_nowhere(tmp_path):
    found = findings(tmp_path, analysis={"reference": "measured"}, base=0.3, **STEADY)
    assert found["verdict"] == "inconclusive"
    assert (found["reference"], found["reference_tokens"]) == (None, None)
    assert "| Reference | undefined |" in page(tmp_path, found)
    for chart in compose(found, read_run_folder(tmp_path)).charts()[:2]:
        chart.draw(Figure().add_subplot())


def test_wordings_and_lora_are_told_for_each_method(study):
    _, found, text = study
    assert found["wordings"] == {"sft": "training", "grpo": "both"}
    assert any(one.startswith("GRPO used the probe's own") for one in found["cautions"])
    assert "Unlike SFT, GRPO trained on the probe's own wordings" in found["headline"]
    assert "SFT: 3 seeds, on wordings other than the probe's, with LoRA of rank 8. GRPO" in text
    assert text.count("with LoRA") == 1


def test_a_sweep_may_choose_the_wordings(tmp_path):
    SyntheticRun(items=20, sweep=True, wordings={"sft": "both"}).write(tmp_path)
    for method, chosen in {"sft": "training", "grpo": "probe"}.items():
        change = {"settings": {"wordings": chosen}}
        edit(stage_file(tmp_path, f"rate.{method}", "rate.json"), lambda r, c=change: r | c)
    assert gather(read_run_folder(tmp_path))["wordings"] == {"sft": "training", "grpo": "probe"}


def test_the_kinds_of_mistake_add_up_to_the_wrong_answers(study):
    folder, found, _ = study
    for kinds, stage in (
        (found["mistakes"]["before"], found["before"]),
        (found["mistakes"]["methods"]["sft"], found["methods"]["sft"]["after"]),
    ):
        assert sum(one["deficit"] for one in kinds) == approx(stage["deficit"])
        assert sum(one["subject_rate"] for one in kinds) == approx(1 - stage["subject_accuracy"])
    # Each wrong answer is one too high, which changes two digits where the right one ends in 9.
    carried = [not r["correct"] and r["answer"][-1] == "9" for r in rows(folder, "probe.subject")]
    rates = {one["kind"]: one["subject_rate"] for one in found["mistakes"]["before"]}
    assert 0 < rates["several_digits"] == approx(sum(carried) / 180)


def test_pretraining_is_exported_only_by_name_and_its_card_is_true(study):
    folder, found, _ = study
    assert choose(found, None, None).model.method == choose(found, None, 0).model.method == "sft"
    card = model_card(read_run_folder(folder), found, choose(found, "with_math", None), [])
    assert "| Pretraining with math (this model) | 65.0% |" in card
    assert "pretrained on the same text" in card and "| Post-training |" not in card


def test_a_probe_of_pretraining_counts_as_a_result_that_was_seen(tmp_path):
    SyntheticRun(items=20, rescue=RESCUE).write(tmp_path)
    manifest = stage_file(tmp_path, "probe.rescue.with_math.subject", "manifest.json")
    edit(manifest, lambda m: m | {"finished": "2001-01-01T00:00:00+00:00"})
    assert gather(read_run_folder(tmp_path))["record"]["entries"][0]["probes_seen"] == 1


def test_no_wild_share_is_printed(tmp_path):
    study = {"items": 200, "before": (0.59, 0.6), "seeds": (0, 1), "checkpoints": (5,)}
    found = findings(tmp_path, after={"sft": (0.2, 0.6)}, **study)
    assert found["methods"]["sft"]["recovered_share"]["estimate"] < -30
    text = page(tmp_path, found) + latex_table(found).replace("\\", "")
    assert "widened the gap by over 500%" in text
    assert max(map(float, re.findall(r"([\d.]+)%", text))) == 500
