import json
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from benchmarks.coverage import World, simulate
from evals.pilot import measure, power
from evals.results import read_results
from evals.stats.power import assumed_power
from tests.evals.outcomes import noisy_pair, save_pair
from tests.evals.synthetic_run import SyntheticRun

pytestmark = pytest.mark.slow

INDEPENDENT = {"methods": 1, "seeds": 3, "seed_sd": 0, "format_correlation": 0}


@pytest.mark.parametrize(("discordance", "expected"), [(0.13, 0.76), (0.06, 0.94)])
def test_power_without_clustering_or_seeds_is_the_textbook_figure(discordance, expected):
    found = assumed_power(items=3000, share=0.75, discordance_after=discordance, **INDEPENDENT)
    assert found["power"] == approx(expected, abs=0.01)
    assert found["false_positive_rate"] == approx(0.025, abs=0.001)


def test_one_seed_has_no_chance_of_passing_at_any_size(cli):
    found = power(items=3000, seeds=1, seed_sd=0)
    chances = [found[key] for key in ("power", "power_per_method", "false_positive_rate")]
    assert {*chances, *(row["power"] for row in found["by_share"])} == {0}
    assert (found["items_needed"], found["seeds_needed"]) == (None, 3)
    assert power(items=3000, seeds=2, seed_sd=0)["power"] > 0.8
    assert cli("power", "--seeds", 1).out.startswith("Power: none")


def test_the_sizes_needed_are_the_least_that_reach_the_target():
    found = assumed_power(items=2000)
    for name in ("items", "seeds"):
        enough = found[f"{name}_needed"]
        short, reached = (
            assumed_power(**{"items": 2000, name: n})["power"] for n in (enough - 1, enough)
        )
        assert short < 0.8 <= reached
    assert found["power_per_method"] ** 2 < found["power"] < found["power_per_method"]


def test_no_size_is_enough_for_a_share_below_the_reference():
    found = assumed_power(share=0.4, target=0.01)
    assert found["items_needed"] is None and found["seeds_needed"] is None


def test_a_pilot_predicts_how_often_simulated_studies_are_supported():
    world = World(items=600, seeds=3, seed_sd=0.01, share=0.9, deficit=-0.08, on_item=0.9)
    pilot = replace(world, items=6000, seeds=40).study(np.random.default_rng(0))
    measured = measure(*pilot)
    assert measured["seed_sd"] == approx(0.01, abs=0.003)
    assert measured["format_correlation"] > 0.3 and measured["seed_correlation"] < 0.9
    truth = {
        name: getattr(world, name) for name in ("items", "seeds", "share", "deficit", "seed_sd")
    }
    predicted = assumed_power(**measured | truth | {"methods": 2})["power"]
    assert 0.2 < predicted < 0.8
    assert simulate(replace(world, methods=2), 300)["supported"] == approx(predicted, abs=0.08)


def test_stated_assumptions_override_a_pilots_files(cli, tmp_path):
    before = save_pair(tmp_path / "before", noisy_pair(1, 0.35, 0.6))
    after = save_pair(tmp_path / "sft", noisy_pair(2, 0.62, 0.7))
    found = json.loads(
        cli("power", "--before", *before, "--after", *after, "--items", 50, "--json").out
    )
    assert found["assumptions"]["deficit"] == approx(-0.25, abs=0.06)
    # Two of the three formats share a draw, so one pair in three is perfectly correlated.
    assert found["assumptions"]["format_correlation"] == approx(1 / 3, abs=0.08)
    sources = [found["sources"][name] for name in ("items", "share", "seed_sd")]
    assert sources == ["stated", "pilot", "default"]
    assert found["power"] == assumed_power(**found["assumptions"])["power"]
    assert "not behind" in cli("power", "--before", *reversed(before)).err


def test_a_run_folder_serves_as_a_pilot(cli, tmp_path):
    folder = SyntheticRun(seeds=(0, 1, 2), exploratory=("grpo",)).write(tmp_path)
    given = json.loads(cli("power", "--pilot", folder, "--json").out)["assumptions"]
    measured = [given[name] for name in ("items", "methods", "deficit", "share")]
    scores = [
        sum(
            read_results(path).accuracy for path in folder.glob(f"stages/*sft.{arm}*/results.jsonl")
        )
        for arm in ("subject", "comparator")
    ]
    share = 1 - (scores[0] - scores[1]) / 3 / -0.3
    assert measured == approx([60, 1, -0.3, share])
    assert "seed SD from a few seeds" in cli("power", "--pilot", folder).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--deficit", "0.04"], "deficit is 0.04: input should be less than 0"),
        (["--deficit", "-0.3"], "raise discordance"),
        (["--items", "0"], "items is 0"),
        (["--seed-sd", "nan"], "seed_sd is nan"),
        (["--after", "a", "b"], "add --before"),
        (["--pilot", "nowhere"], "nowhere is not a run folder"),
    ],
)
def test_bad_assumptions_are_refused(cli, arguments, message):
    outcome = cli("power", *arguments)
    assert outcome.code == 2 and message in outcome.err


def test_what_a_pilot_did_not_measure_is_not_credited_to_it(tmp_path):
    before = save_pair(tmp_path, noisy_pair(1, 0.35, 0.6).where("format", "polish"))
    found = power(before=before, formats=3)
    assert found["sources"]["format_correlation"] == "default"
    assert found["sources"]["discordance_after"] == "derived"
    assert found["assumptions"]["format_correlation"] == 0.1
