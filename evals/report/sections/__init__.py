"""The one view of the findings, from which both report.html and report.md are rendered."""

from evals.report import phrases
from evals.report.document import Document
from evals.report.sections import (
    accuracy,
    answer,
    contrasts,
    cost,
    endpoints,
    loss,
    mistakes,
    provenance,
    setup,
    training,
    variants,
)
from evals.run_folder.reader import RunFolder


def compose(report: dict, run: RunFolder) -> Document:
    return Document(
        report["name"],
        report["note"],
        phrases.verdict(report),
        report["headline"],
        answer.opening(report),
        [
            setup.setup(report, run),
            answer.shares(report),
            *contrasts.contrasts(report),
            cost.recovery_and_cost(report),
            *variants.variants(report),
            accuracy.accuracies(report),
            loss.loss(report),
            mistakes.mistakes(report),
            accuracy.gap_to_base(report),
            accuracy.breakdowns(report),
            answer.guards(report),
            accuracy.other_endpoints(report),
            *endpoints.endpoints(report),
            training.training(report, run),
            training.samples(report),
            provenance.record(report),
            provenance.provenance(run),
        ],
    )
