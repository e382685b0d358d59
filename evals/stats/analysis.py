"""From matched results to findings."""

from collections.abc import Sequence

from evals.results import Pair, Results
from evals.stats.findings import Deficit, Difference, Findings, Rescue, Share
from evals.stats.inputs import BitsPerByte, Method
from evals.stats.settings import AnalysisSettings


def analyse(
    before: Pair,
    methods: Sequence[Method],
    settings: AnalysisSettings,
    bits_per_byte_before: BitsPerByte | None = None,
) -> Findings:
    """Every figure, guard and the verdict. For the standard probe, pass `first_items` of all."""
    raise NotImplementedError


def deficit(*pairs: Pair) -> Deficit:
    """Subject minus comparator; give one pair for each seed."""
    raise NotImplementedError


def recovered_share(before: Pair, after: Sequence[Pair]) -> Share:
    """The share with Fieller's interval and no bootstrap; `after` has one pair for each seed."""
    raise NotImplementedError


def gap(models: Sequence[Results], base: Results) -> Difference:
    """Accuracy of one model (an entry for each seed) minus that of `base`."""
    raise NotImplementedError


def rescue_fraction(
    base: Results, without_math: Results, with_math: Results, settings: AnalysisSettings
) -> Rescue:
    raise NotImplementedError
