"""What the probe measures beside greedy accuracy: extraction, likelihood and bits per byte."""

from statistics import fmean

from evals.report import phrases, summary
from evals.report.document import Block, Group, Paragraph, Row, Section, Table
from evals.report.phrases import percent
from evals.report.shapes import Report, TextScores
from evals.run_folder.rescue import lone_subject_title


def other_endpoints(report: Report) -> Section:
    stages = summary.stages(report)
    blocks = [Group([_extraction(stages), _bits_per_byte(report)]), _likelihood(stages)]
    return Section("endpoints", "Other endpoints", blocks)


def _extraction(stages: summary.Stages) -> Table:
    rows: list[Row] = [
        [name, percent(at["subject_extraction_rate"]), percent(at["comparator_extraction_rate"])]
        for name, at in stages
    ]
    note = "The share of completions in which the grader found an answer, right or wrong."
    return Table("Extraction rate", ["Stage", "Subject", "Comparator"], rows, note)


def _likelihood(stages: summary.Stages) -> Block:
    rows: list[Row] = [
        [
            name,
            percent(found["subject_choice_accuracy"]),
            percent(found["comparator_choice_accuracy"]),
            phrases.difference(choice) if (choice := found["choice_deficit"]) else phrases.NONE,
            phrases.nats(found["logprob_deficit"]),
        ]
        for name, stage in stages
        if (found := stage["likelihood"])
    ]
    if not rows:
        return Paragraph("The results hold no likelihood scores.", "quiet")
    return Table(
        "Likelihood endpoint",
        ["Stage", *phrases.STAGE, "Log-probability, nats"],
        rows,
        "How often the answer is likelier than three near misses, and the deficit in its "
        "log-probability. Neither depends on the model writing an answer that can be read.",
    )


def _bits_per_byte(report: Report) -> Block:
    models: dict[str, list[TextScores]] = {}
    for model in report["bits_per_byte"]:
        models.setdefault(_model_name(report, model), []).append(model)
    if not models:
        return Paragraph("There was no held-out text, so bits per byte were not measured.", "quiet")
    languages = sorted({name for model in report["bits_per_byte"] for name in model["languages"]})
    return Table(
        "Bits per byte",
        ["Model", *languages],
        [[name, *(_mean(seeds, each) for each in languages)] for name, seeds in models.items()],
        "On held-out text; lower is better. Unlike perplexity, it compares across tokenizers.",
    )


def _mean(seeds: list[TextScores], language: str) -> str:
    scores = [seed["languages"][language] for seed in seeds if language in seed["languages"]]
    finite = [score for score in scores if score is not None]
    if len(finite) < len(scores):
        return "not finite"
    return f"{fmean(finite):.3f}" if finite else phrases.NONE


def _model_name(report: Report, model: TextScores) -> str:
    if title := lone_subject_title(model["role"], model["method"]):
        return title
    if model["role"] == "base" or model["arm"] is None:
        return "Base"
    when = f"after {phrases.label(report, model['method'])}" if model["method"] else "before"
    return f"{model['arm'].capitalize()} {when}"
