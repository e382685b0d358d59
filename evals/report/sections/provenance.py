"""The record of the analysis, and where every file came from."""

import json

import yaml

from evals.report import phrases
from evals.report.document import Block, Cell, Group, Listing, Paragraph, Row, Section, Table
from evals.report.history import moment
from evals.run_folder.reader import RunFolder


def record(report: dict) -> Section:
    entries, attempts = report["record"]["entries"], report["record"]["attempts"]
    blocks: list[Block] = []
    if entries:
        first = entries[0]
        text = f"The analysis was first recorded at {first['recorded']}, {_seen(first)}. Its hash:"
        blocks += [Paragraph(text), Listing(first["hash"])]
    else:
        blocks.append(Paragraph("This folder holds no record of the analysis.", "warn"))
    rows: list[Row] = [
        [Cell(entry["recorded"], f"{_seen(entry)}; hash {entry['hash'][:12]}"), *_change(change)]
        for entry in entries[1:]
        for change in entry["changes"]
    ]
    rows += [["Not recorded", *_change(c)] for c in report["record"]["unrecorded_changes"]]
    if rows:
        blocks.append(Table("Later changes", ["When", "Setting", "From", "To"], rows, words=4))
    elif entries:
        blocks.append(Paragraph("It has not changed since."))
    if earlier := report["record"]["earlier_verdicts"]:
        rows = [
            [one["folder"], phrases.verdict_words(one["verdict"]), one["headline"]]
            for one in earlier
        ]
        blocks.append(Table("Earlier reports", ["Folder", "Verdict", "Answer"], rows, words=3))
    if attempts:
        blocks.append(
            Table(
                "Repeated attempts",
                ["Stage", "Accuracy", "What the study changed"],
                [_attempt(attempt) for attempt in attempts],
                "Finished post-training and probe stages in this folder that the study does not "
                "use. No interval allows for choosing among attempts.",
                words=3,
            )
        )
    else:
        blocks.append(Paragraph("The folder holds no other attempt at post-training or probing."))
    if altered := report["record"]["altered_files"]:
        text = "The report uses these files, though they no longer match their manifests:"
        blocks += [Paragraph(text, "bad"), Listing("\n".join(altered))]
    return Section("record", "Record of the analysis", blocks)


def _seen(entry: dict) -> str:
    if not entry["probes_seen"]:
        return "before any post-training probe had finished"
    return f"after {phrases.count(entry['probes_seen'], 'post-training probe')} had finished"


def _change(change: dict) -> list[str]:
    sides = (
        json.dumps(change[side], ensure_ascii=False) if side in change else "not set"
        for side in ("from", "to")
    )
    return [change["key"], *sides]


def _attempt(attempt: dict) -> Row:
    if attempt["changes"] is None:
        changed = "It dropped this stage."
    else:
        changed = "; ".join(
            f"another {key.removeprefix('inputs.')} as input"
            if key.startswith("inputs.")
            else f"{key.removeprefix('settings.')}: {old} → {new}"
            for key, old, new in map(_change, attempt["changes"])
        )
    name = Cell(attempt["stage"], f"finished {attempt['finished']}")
    return [name, phrases.percent(attempt["accuracy"]), changed or "Nothing in its manifest."]


def provenance(run: RunFolder) -> Section:
    manifests = [stage.manifest for stage in run.stages.values()]
    stages: list[Row] = [
        [
            manifest.stage,
            manifest.fingerprint[:12],
            manifest.output_hash[:12],
            moment(manifest.finished),
            f"{manifest.cost.processes} × {manifest.cost.device}",
            phrases.duration(manifest.cost.seconds),
        ]
        for manifest in manifests
    ]
    versions: dict[str, set[str]] = {}
    for manifest in manifests:
        for package, version in manifest.packages.items():
            versions.setdefault(package, set()).add(version)
    packages = [f"{name} {' and '.join(sorted(versions[name]))}" for name in sorted(versions)]
    seconds = sum(manifest.cost.seconds for manifest in manifests)
    devices = phrases.listed(sorted({manifest.cost.device for manifest in manifests}))
    header = ["Stage", "Fingerprint", "Output", "Finished", "Processes", "Time"]
    recipe = yaml.safe_dump(run.study.recipe, sort_keys=False, allow_unicode=True).rstrip()
    return Section(
        "provenance",
        "Provenance",
        [
            Paragraph(
                f"The study's {len(manifests)} stages took {phrases.duration(seconds)} in all, on "
                f"{devices}; the last finished at {moment(max(m.finished for m in manifests))}. "
                f"Packages: {', '.join(packages) or 'not recorded'}."
            ),
            Group([Table("", header, stages, words=5)], "Each stage"),
            Group([Listing(recipe)], "Resolved recipe"),
        ],
    )
