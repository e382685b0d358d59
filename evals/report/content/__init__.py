"""The content of a study's report.json: what evals.stats finds in its run folder."""

from data_gen.base.format_version import FORMAT_VERSION
from evals.report.content import outcomes
from evals.report.content.cautions import cautions, grader_warnings, unmatched_chains
from evals.report.content.checkpoints import curve
from evals.report.content.endpoints import endpoint
from evals.report.content.headline import headline
from evals.report.content.history import history
from evals.report.content.loss import describe
from evals.report.content.runs import bits_per_byte, method_runs, spending
from evals.report.content.samples import samples
from evals.report.content.variants import compare_variants
from evals.report.shapes import Report, Rescued, TextScores, as_plain_json
from evals.run_folder.reader import RunFolder
from evals.run_folder.rescue import read_rescue, rescued_subjects
from evals.run_folder.treatment import trained_wordings
from evals.stats.analysis import analyse
from evals.stats.location import locate
from evals.stats.reference import Reference, Rescue
from evals.stats.shapes import FindingsJson
from evals.stats.token_worth import token_worth


def gather(run: RunFolder) -> Report:
    """Return the `Report` of a study, as plain JSON."""
    study = run.study
    before = run.pair("before")
    methods = [method_runs(run, name) for name in run.methods]
    after = {method.name: [each.pair for each in method.runs] for method in methods}
    rescue, bits_before = read_rescue(run), bits_per_byte(run, run.arms("before"))
    findings = analyse(before, methods, study.analysis, bits_before, rescue)
    found: FindingsJson = findings.to_json()
    rescued = _rescued(run, rescue) if rescue else None
    reference = Reference.of(study.analysis, rescue)
    reference_tokens = study.analysis.reference_tokens
    if reference.rescue and rescued:
        reference_tokens = rescued["tokens"]
    curves = {method.name: curve(run, before, method, reference.bar) for method in methods}
    endpoints = {name: endpoint(run, name) for name in run.model("before", arm="subject").endpoints}
    report: Report = {
        "format_version": FORMAT_VERSION,
        "name": study.name,
        "note": study.note,
        "headline": "",
        "arms_given": bool(study.recipe.get("arms", {}).get("subject", {}).get("checkpoint")),
        "fixed_shots": bool(study.recipe.get("probe", {}).get("fixed_shots")),
        "training_wordings": study.training_wordings,
        "wordings": {
            method.name: trained_wordings(run, method.name)
            for method in methods
            if not method.is_pretraining
        },
        **found,
        "reference_tokens": reference_tokens,
        "budget_tokens": study.budget_tokens,
        "first_items": outcomes.first_items(run, before, after, reference.bar),
        "spending": {method.name: spending(run, method) for method in methods},
        "curves": {name: [point.to_json() for point in points] for name, points in curves.items()},
        "token_worth": [worth.to_json() for worth in token_worth(findings, curves)],
        "base": outcomes.gaps_to_base(run, before, after),
        "rescue": rescued,
        "endpoints": endpoints,
        "gsm8k": endpoints.get("gsm8k"),
        "plain_methods": [name for name in run.methods if study.method(name).is_plain],
        "loss": {**locate(before, after), "sentences": []},
        "mistakes": outcomes.mistakes(before, after),
        "breakdowns": outcomes.breakdowns(before, after),
        "bits_per_byte": _text_scores(run),
        "samples": samples(before, after),
        "record": history(run),
        "warnings": [*study.warnings, *grader_warnings(run), *unmatched_chains(run)],
        "cautions": [],
    }
    if study.variants:
        report["variants"] = compare_variants(run, before, rescue)
    # The words are written last, from the figures.
    report["headline"] = headline(report)
    report["loss"]["sentences"] = describe(report, report["loss"])
    report["cautions"] = cautions(report)
    return as_plain_json(report)


def _rescued(run: RunFolder, rescue: Rescue) -> Rescued:
    with_math = rescued_subjects(run)[-1]
    found: Rescued = rescue.findings(run.study.analysis).to_json()
    found["tokens"] = run.training(with_math).facts.tokens
    return found


def _text_scores(run: RunFolder) -> list[TextScores]:
    return [
        TextScores(
            role=model.role,
            arm=model.arm,
            method=model.method,
            seed=model.seed,
            languages=dict(scores),
        )
        for model in run.study.models
        if model.role != "checkpoint" and (scores := run.bits_per_byte(model))
    ]
