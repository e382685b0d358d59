"""The study's own rescue fraction as the reference."""

import numpy as np
import pytest
from pytest import approx
from scipy import special

from data_gen.base.errors import InputError
from data_gen.base.validation import validate
from evals.results import Pair
from evals.stats.analysis import analyse
from evals.stats.cells import BothArms
from evals.stats.inputs import MethodRuns
from evals.stats.reference import Rescue
from evals.stats.settings import AnalysisSettings
from evals.stats.shares import GapRatio
from tests.evals.outcomes import pair, results, right, steady

MEASURED = AnalysisSettings(reference="measured", bootstrap_draws=200)


def judged(after, base, without_math, with_math):
    rescue = Rescue(*(results(right(one)) for one in (base, without_math, with_math)))
    return analyse(pair(0.4, 0.5), [MethodRuns("sft", steady(after))], MEASURED, rescue=rescue)


@pytest.mark.parametrize(("with_math", "verdict"), [(0.45, "supported"), (0.59, "refuted")])
def test_the_verdict_is_against_the_measured_fraction(with_math, verdict):
    found = judged(pair(0.66, 0.7), 0.6, 0.4, with_math)
    assert found.reference == approx((with_math - 0.4) / 0.2)
    assert found.reference_ci[0] < found.reference < found.reference_ci[1]
    assert found.methods["sft"].test.contrast == approx(0.1 * (0.6 - found.reference))
    assert found.verdict == verdict


def test_a_noisy_fraction_leaves_open_what_the_same_stated_one_decides():
    after = pair(0.68, 0.7)
    assert judged(after, 0.404, 0.4, 0.402).verdict == "inconclusive"
    stated = AnalysisSettings(reference=0.5, bootstrap_draws=200)
    assert (
        analyse(pair(0.4, 0.5), [MethodRuns("sft", steady(after))], stated).verdict == "supported"
    )


@pytest.mark.parametrize("after", [pair(0.7, 0.7), pair(0.5, 0.7)])
@pytest.mark.parametrize("base", [0.3, 0.4, 0.401])
def test_without_a_gap_to_rescue_nothing_is_supported_or_refuted(after, base):
    found = judged(after, base, 0.4, 0.35)
    sft = found.methods["sft"]
    assert (found.reference, found.verdict, sft.verdict) == (None, "inconclusive", "inconclusive")
    assert (sft.test.applies, sft.below_reference, found.plain_reading) == (False, False, None)


@pytest.mark.slow
def test_a_share_equal_to_the_true_fraction_passes_at_the_stated_rate():
    generator, probe, items = np.random.default_rng(0), results(np.ones(450)), 150
    passes = {"paired": 0, "refuted": 0, "as if known": 0}

    def model(difficulty, accuracy):
        drawn = 0.8 * difficulty + 0.6 * generator.standard_normal(3 * items)
        correct = drawn < special.ndtri(accuracy)
        return probe.with_table(probe.table.set_column(2, "correct", [correct]))

    for _ in range(600):
        hard = generator.standard_normal(items).repeat(3)
        before, after = (Pair(model(hard, subject), model(hard, 0.7)) for subject in (0.45, 0.575))
        rescue = Rescue(model(hard, 0.7), model(hard, 0.56), model(hard, 0.63))
        ratio = GapRatio(BothArms([before], before).gap, BothArms([after], before).gap)
        passes["paired"] += rescue.test(ratio).shows(+1)
        passes["refuted"] += rescue.test(ratio).shows(-1)
        passes["as if known"] += ratio.test(rescue.ratio.estimate).shows(+1)
    # 2.5% of 600, and three standard errors of the simulation.
    assert max(passes["paired"], passes["refuted"]) <= 26 and passes["as if known"] > 45


def test_the_setting_takes_no_interval_of_its_own_and_survives_a_dump():
    assert AnalysisSettings(**MEASURED.model_dump()) == MEASURED
    assert MEASURED.planning_reference == AnalysisSettings().reference
    with pytest.raises(InputError, match="its own interval"):
        validate(AnalysisSettings, AnalysisSettings().model_dump() | {"reference": "measured"})
    with pytest.raises(InputError, match=r"^reference is 'mesured': takes .* measured$"):
        validate(AnalysisSettings, {"reference": "mesured"})
