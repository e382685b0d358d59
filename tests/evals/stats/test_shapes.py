"""mypy cannot see that `to_json` gives the keys that its type promises, so this does."""

from dataclasses import fields
from typing import get_type_hints

import pytest

from evals.stats import findings, shapes
from evals.stats.curves import Point
from evals.stats.mistake_rates import MistakeRates
from evals.stats.token_worth import TokenWorth

SHAPES = {
    findings.Difference: shapes.DifferenceJson,
    findings.Likelihood: shapes.LikelihoodJson,
    findings.Deficit: shapes.DeficitJson,
    findings.Share: shapes.ShareJson,
    findings.ReferenceTest: shapes.ReferenceTestJson,
    findings.Guard: shapes.GuardJson,
    findings.RunFindings: shapes.RunJson,
    findings.MethodFindings: shapes.MethodJson,
    findings.Contrast: shapes.ContrastJson,
    findings.Findings: shapes.FindingsJson,
    findings.RescueFindings: shapes.RescueJson,
    Point: shapes.PointJson,
    TokenWorth: shapes.TokenWorthJson,
    MistakeRates: shapes.MistakeRatesJson,
}


@pytest.mark.parametrize("finding", findings.Finding.__subclasses__())
def test_each_findings_shape_has_its_keys(finding):
    assert set(get_type_hints(SHAPES[finding])) == {field.name for field in fields(finding)}
