"""The report of a repair: original, swapped and repaired, and what is still worse."""

from data_gen.base.format_version import FORMAT_VERSION
from evals.report import phrases, side_by_side
from evals.report.document import Block, Cautions, Cell, Document, Paragraph, Row, Section, Table
from evals.report.parts import PROBE, TEXT, Part
from evals.report.sections.provenance import provenance
from evals.report.shapes import Measure, RepairReport, as_plain_json
from evals.report.side_by_side import ModelName, measure, measures, name
from evals.run_folder.reader import RunFolder
from evals.run_folder.schema import CHOICE, PASSAGES, Choice, Validation
from evals.stats.guards import FLOOR

MODELS: tuple[ModelName, ...] = ("original", "swapped", "repaired")
_ROLES = {"original": "base", "swapped": "before", "repaired": "after"}
_FEW_PASSAGES = 10


def gather(run: RunFolder) -> RepairReport:
    found = _measures(run)
    behind = [one for one in found if _is_behind(one)]
    worse = [name(one) for one in behind if one["changes"]["repaired"]["shown"] == "worse"]
    choices = {
        stage_name.removeprefix("choice."): stage.read(CHOICE, Choice)
        for stage_name, stage in run.stages.items()
        if stage_name.startswith("choice.")
    }
    tried = [trial.training for choice in choices.values() for trial in choice.trials]
    kept_tokens = sum(
        choice.trials[choice.kept].training.tokens
        for choice in choices.values()
        if choice.kept is not None
    )
    report: RepairReport = {
        "format_version": FORMAT_VERSION,
        "kind": "repair",
        "name": run.study.name,
        "note": run.study.note,
        "measures": found,
        "still_worse": worse,
        "maybe_worse": [name(one) for one in behind if name(one) not in worse],
        "phases": [
            {"method": step, "seconds": _training_seconds(run, step), **choice.model_dump()}
            for step, choice in choices.items()
        ],
        "budget_tokens": run.study.budget_tokens,
        "tokens": kept_tokens,
        "discarded_tokens": sum(one.tokens for one in tried) - kept_tokens,
        "teacher_tokens": sum(one.teacher_tokens for one in tried),
        "headline": "",
        "cautions": _cautions(run, found),
    }
    report["headline"] = _headline(report)
    return as_plain_json(report)


def _measures(run: RunFolder) -> list[Measure]:
    models = {label: run.model(role) for label, role in _ROLES.items()}
    text = {label: run.stages[one.probe].records(PASSAGES) for label, one in models.items()}
    probe = {label: run.results(one).table.to_pylist() for label, one in models.items()}
    found = [*measures(TEXT, text), measure(Part(PROBE, "all", probe))]
    for column in ("format", "task"):
        if len(each := list(measures(PROBE, probe, column))) > 1:
            found += each
    for test in models["original"].endpoints:
        rows = {label: run.stages[one.endpoints[test]].records() for label, one in models.items()}
        found += measures(test, rows)
    return found


def _is_behind(found: Measure) -> bool:
    change = found["changes"]["repaired"]["estimate"]
    return round(-change if found["lower_is_better"] else change, 12) < 0


def _training_seconds(run: RunFolder, step: str) -> float:
    return sum(
        stage.manifest.cost.seconds
        for stage_name, stage in run.stages.items()
        if f"{stage_name}.".startswith(f"train.{step}.")
    )


def _headline(report: RepairReport) -> str:
    def shortfalls(names: list[str]) -> str:
        return phrases.listed(_shortfall(one) for one in report["measures"] if name(one) in names)

    sentences = []
    if not report["tokens"]:
        sentences.append("No phase helped on validation, so the swapped model was kept as it is.")
    sentences.append(
        f"The repaired model is still worse than the original on {shortfalls(worse)}."
        if (worse := report["still_worse"])
        else "Nothing that was measured shows the repaired model to be worse than the original."
    )
    if maybe := report["maybe_worse"]:
        sentences.append(f"It is behind on {shortfalls(maybe)}, which may be chance.")
    return " ".join(sentences)


def _shortfall(found: Measure) -> str:
    if found["unit"] == "accuracy":
        gap = f"{phrases.points(found['repaired'] - found['original'])} points"
    elif found["test"] == TEXT:
        gap = f"{phrases.percent(found['repaired'] / found['original'] - 1)} more bits per byte"
    else:
        gap = side_by_side.change(found, found["changes"]["repaired"]).text
    return f"{name(found)} ({gap})"


def _cautions(run: RunFolder, measured: list[Measure]) -> list[str]:
    found = list(run.study.warnings)
    texts = [one for one in measured if one["test"] == TEXT]
    if len(texts) == 1:
        found.append(
            f"Only the text `{texts[0]['part']}` was measured and trained on. A swap can ruin the "
            "model's other languages, English among them. Give a --text for each that matters."
        )
    if few := [one["part"] for one in texts if one["items"] < _FEW_PASSAGES]:
        found.append(
            f"Under {_FEW_PASSAGES} passages were measured of {phrases.listed(few)}, so a loss can "
            "hide there. Give more documents, or raise corpus.held_out_bytes."
        )
    probe = next(one for one in measured if one["test"] == PROBE)
    if probe["original"] < FLOOR:
        found.append("The original solves too few problems to show a loss. Lower problems.digits.")
    found.append(
        "The original was not trained. A gain over it is also that of practice on this text and "
        "these kinds of problem, and whatever is not in the table was not measured."
    )
    return found


def compose(report: RepairReport, run: RunFolder) -> Document:
    return document(report, [training(report), provenance(run)])


def document(report: RepairReport, sections: list[Section]) -> Document:
    """Put the report's answer before the sections. A repaired model's card opens with it too."""
    if worse := len(report["still_worse"]):
        verdict = Cell(f"worse on {worse} of {len(report['measures'])} measures", tone="bad")
    else:
        verdict = Cell("no loss shown", tone="warn" if report["maybe_worse"] else "good")
    opening: list[Block] = [
        side_by_side.table(report["measures"], MODELS),
        Cautions(report["cautions"]),
    ]
    return Document(report["name"], report["note"], verdict, report["headline"], opening, sections)


def training(report: RepairReport) -> Section:
    choices = {phase["method"]: Choice.model_validate(phase) for phase in report["phases"]}
    start = next(iter(choices.values())).start
    rows: list[Row] = [["swapped", "", "", "", *_scores(start), ""]]
    notes = []
    for step, choice in choices.items():
        for number, trial in enumerate(choice.trials):
            facts, is_kept = trial.training, number == choice.kept
            settings = trial.settings if facts.learning_rate else {}
            rows.append(
                [
                    phrases.method_name(step),
                    ", ".join(f"{key} {value}" for key, value in settings.items()),
                    f"{facts.tokens:,}",
                    f"{facts.teacher_tokens:,}" if facts.teacher_tokens else "",
                    *_scores(trial.validation),
                    Cell("kept", tone="good") if is_kept else Cell("dropped", tone="quiet"),
                ]
            )
            if is_kept and facts.new_rows:
                notes.append(f"{facts.fitted_rows:,} of {facts.new_rows:,} new rows were fitted.")
    header = ["Phase", "Settings", "Tokens", "Teacher's", *start.bits_per_byte, "Accuracy", ""]
    spent = (
        f"The repaired model was trained on {report['tokens']:,} tokens of a budget of "
        f"{report['budget_tokens']:,}. Apart from those, {report['discarded_tokens']:,} went into "
        f"models that were dropped, and teachers read {report['teacher_tokens']:,}."
    )
    rule = (
        "Bits per byte and accuracy are on validation data, which is apart from the data above. A "
        "phase is kept if it helps there: a point of accuracy counts as much as 1% fewer bits. "
        "A phase on text is judged by its bits alone if one on problems follows."
    )
    table = Table("", header, rows, " ".join([rule, *notes]), words=2)
    return Section("training", "Training", [Paragraph(spent), table])


def _scores(validation: Validation) -> list[str]:
    bits = (f"{one:.3f}" for one in validation.bits_per_byte.values())
    return [*bits, phrases.percent(validation.accuracy)]
