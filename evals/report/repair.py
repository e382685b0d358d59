"""The report of a repair: original, swapped and repaired, and what is still worse."""

import json
from typing import Any

from data_gen.base.format_version import FORMAT_VERSION
from evals.report import phrases, side_by_side
from evals.report.document import Block, Cautions, Cell, Document, Paragraph, Row, Section, Table
from evals.report.sections.provenance import provenance
from evals.report.side_by_side import PROBE, TEXT, measure, measures, name
from evals.run_folder.reader import RunFolder
from evals.run_folder.schema import CHOICE, PASSAGES, Choice, ModelEntry
from evals.stats.guards import FLOOR

MODELS = ("original", "swapped", "repaired")
_FEW_PASSAGES = 10


def gather(run: RunFolder) -> dict[str, Any]:
    models = dict(zip(MODELS, map(run.model, ("base", "before", "after")), strict=True))
    found, phases = _measures(run, models), _phases(run)
    behind = [one for one in found if _is_behind(one)]
    worse = [name(one) for one in behind if one["changes"]["repaired"]["shown"] == "worse"]
    kept = [
        phase["trials"][phase["kept"]]["training"] for phase in phases if phase["kept"] is not None
    ]
    tried = [trial["training"] for phase in phases for trial in phase["trials"]]
    report = {
        "format_version": FORMAT_VERSION,
        "kind": "repair",
        "name": run.study.name,
        "note": run.study.note,
        "measures": found,
        "still_worse": worse,
        "maybe_worse": [name(one) for one in behind if name(one) not in worse],
        "phases": phases,
        "budget_tokens": run.study.budget_tokens,
        "tokens": sum(one["tokens"] for one in kept),
        "discarded_tokens": sum(one["tokens"] for one in tried)
        - sum(one["tokens"] for one in kept),
        "teacher_tokens": sum(one["teacher_tokens"] for one in tried),
    }
    report |= {"headline": _headline(report), "cautions": _cautions(run, report)}
    return json.loads(json.dumps(report), parse_constant=lambda _: None)


def _measures(run: RunFolder, models: dict[str, ModelEntry]) -> list[dict[str, Any]]:
    text = {label: run.stages[one.probe].records(PASSAGES) for label, one in models.items()}
    probe = {label: run.results(one).table.to_pylist() for label, one in models.items()}
    found = [*measures(TEXT, text), measure(PROBE, "all", probe)]
    for column in ("format", "task"):
        parts = list(measures(PROBE, probe, column))
        found += parts if len(parts) > 1 else []
    for test in models["original"].endpoints:
        rows = {label: run.stages[one.endpoints[test]].records() for label, one in models.items()}
        found += measures(test, rows)
    return found


def _is_behind(found: dict[str, Any]) -> bool:
    change = found["changes"]["repaired"]["estimate"]
    return round(-change if found["lower_is_better"] else change, 12) < 0


def _phases(run: RunFolder) -> list[dict[str, Any]]:
    phases = []
    for stage, finished in run.stages.items():
        kind, _, method = stage.partition(".")
        if kind == "choice":
            trained = (s for n, s in run.stages.items() if f"{n}.".startswith(f"train.{method}."))
            seconds = sum(one.manifest.cost.seconds for one in trained)
            choice = finished.read(CHOICE, Choice).model_dump()
            phases.append({"method": method, "seconds": seconds, **choice})
    return phases


def _headline(report: dict[str, Any]) -> str:
    def by(found: dict[str, Any]) -> str:
        if found["unit"] == "accuracy":
            gap = f"{phrases.points(found['repaired'] - found['original'])} points"
        elif found["test"] == TEXT:
            gap = f"{phrases.percent(found['repaired'] / found['original'] - 1)} more bits per byte"
        else:
            gap = side_by_side.change(found, found["changes"]["repaired"]).text
        return f"{name(found)} ({gap})"

    worse, maybe = (
        [by(one) for one in report["measures"] if name(one) in report[key]]
        for key in ("still_worse", "maybe_worse")
    )
    sentences = [
        f"The repaired model is still worse than the original on {phrases.listed(worse)}."
        if worse
        else "Nothing that was measured shows the repaired model to be worse than the original."
    ]
    if maybe:
        sentences.append(f"It is behind on {phrases.listed(maybe)}, which may be chance.")
    if not report["tokens"]:
        sentences.insert(
            0, "No phase helped on validation, so the swapped model was kept as it is."
        )
    return " ".join(sentences)


def _cautions(run: RunFolder, report: dict[str, Any]) -> list[str]:
    found = list(run.study.warnings)
    languages = [one["part"] for one in report["measures"] if one["test"] == TEXT]
    if len(languages) == 1:
        found.append(
            f"Only the text `{languages[0]}` was measured and trained on. A swap can ruin the "
            "model's other languages, English among them. Give a --text for each that matters."
        )
    texts = (one for one in report["measures"] if one["test"] == TEXT)
    if few := [one["part"] for one in texts if one["items"] < _FEW_PASSAGES]:
        found.append(
            f"Under {_FEW_PASSAGES} passages were measured of {phrases.listed(few)}, so a loss can "
            "hide there. Give more documents, or raise corpus.held_out_bytes."
        )
    probe = next(one for one in report["measures"] if one["test"] == PROBE)
    if probe["original"] < FLOOR:
        found.append("The original solves too few problems to show a loss. Lower problems.digits.")
    found.append(
        "The original was not trained. A gain over it is also that of practice on this text and "
        "these kinds of problem, and whatever is not in the table was not measured."
    )
    return found


def verdict(report: dict[str, Any]) -> Cell:
    if worse := len(report["still_worse"]):
        return Cell(f"worse on {worse} of {len(report['measures'])} measures", tone="bad")
    return Cell("no loss shown", tone="warn" if report["maybe_worse"] else "good")


def compose(report: dict[str, Any], run: RunFolder) -> Document:
    return document(report, [training(report), provenance(run)])


def document(report: dict[str, Any], sections: list[Section]) -> Document:
    opening: list[Block] = [
        side_by_side.table(report["measures"], MODELS),
        Cautions(report["cautions"]),
    ]
    return Document(
        report["name"], report["note"], verdict(report), report["headline"], opening, sections
    )


def training(report: dict[str, Any]) -> Section:
    def scores(validation: dict[str, Any]) -> list[str]:
        bits = (f"{one:.3f}" for one in validation["bits_per_byte"].values())
        return [*bits, phrases.percent(validation["accuracy"])]

    start = report["phases"][0]["start"]
    rows: list[Row] = [["swapped", "", "", "", *scores(start), ""]]
    notes = []
    for phase in report["phases"]:
        for number, trial in enumerate(phase["trials"]):
            facts, is_kept = trial["training"], number == phase["kept"]
            settings = trial["settings"] if facts["learning_rate"] else {}
            rows.append(
                [
                    phrases.method_name(phase["method"]),
                    ", ".join(f"{key} {value}" for key, value in settings.items()),
                    f"{facts['tokens']:,}",
                    f"{facts['teacher_tokens']:,}" if facts["teacher_tokens"] else "",
                    *scores(trial["validation"]),
                    Cell("kept", tone="good") if is_kept else Cell("dropped", tone="quiet"),
                ]
            )
            if is_kept and facts["new_rows"]:
                notes.append(
                    f"{facts['fitted_rows']:,} of {facts['new_rows']:,} new rows were fitted."
                )
    header = ["Phase", "Settings", "Tokens", "Teacher's", *start["bits_per_byte"], "Accuracy", ""]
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
