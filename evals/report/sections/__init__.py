"""The one view of the findings, from which both report.html and report.md are rendered."""

from evals.report import phrases
from evals.report.document import Document
from evals.report.sections import (
    accuracy,
    base,
    breakdowns,
    contrasts,
    cost,
    endpoints,
    guards,
    loss,
    mistakes,
    opening,
    other_endpoints,
    provenance,
    record,
    samples,
    setup,
    shares,
    training,
    variants,
)
from evals.report.shapes import Report
from evals.run_folder.reader import RunFolder


def compose(report: Report, run: RunFolder) -> Document:
    return Document(
        report["name"],
        report["note"],
        phrases.verdict(report),
        report["headline"],
        opening.opening(report),
        [
            setup.setup(report, run),
            shares.shares(report),
            *contrasts.contrasts(report),
            cost.recovery_and_cost(report, run),
            *variants.variants(report),
            accuracy.accuracy(report),
            loss.loss(report),
            mistakes.mistakes(report),
            base.gap_to_base(report),
            breakdowns.breakdowns(report),
            guards.guards(report),
            other_endpoints.other_endpoints(report),
            *endpoints.endpoints(report),
            training.training(report, run),
            samples.samples(report),
            record.record(report["record"]),
            provenance.provenance(run),
        ],
    )
