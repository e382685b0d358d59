"""The record of the analysis: when it was fixed, what changed later, and what was left unused."""

import json

from evals.report import phrases
from evals.report.document import Block, Cell, Listing, Paragraph, Row, Section, Table
from evals.report.shapes import Attempt, History, RecordEntry
from evals.run_folder.record import Change


def record(history: History) -> Section:
    entries = history["entries"]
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
    rows += [["Not recorded", *_change(change)] for change in history["unrecorded_changes"]]
    if rows:
        blocks.append(Table("Later changes", ["When", "Setting", "From", "To"], rows, words=4))
    elif entries:
        blocks.append(Paragraph("It has not changed since."))
    if earlier := history["earlier_verdicts"]:
        rows = [
            [one["folder"], phrases.verdict_words(one["verdict"]), one["headline"]]
            for one in earlier
        ]
        blocks.append(Table("Earlier reports", ["Folder", "Verdict", "Answer"], rows, words=3))
    blocks.append(_attempts(history["attempts"]))
    if altered := history["altered_files"]:
        text = "The report uses these files, though they no longer match their manifests:"
        blocks += [Paragraph(text, "bad"), Listing("\n".join(altered))]
    return Section("record", "Record of the analysis", blocks)


def _seen(entry: RecordEntry) -> str:
    if not entry["probes_seen"]:
        return "before any post-training probe had finished"
    return f"after {phrases.count(entry['probes_seen'], 'post-training probe')} had finished"


def _change(change: Change) -> tuple[str, str, str]:
    old = json.dumps(change["from"], ensure_ascii=False) if "from" in change else "not set"
    new = json.dumps(change["to"], ensure_ascii=False) if "to" in change else "not set"
    return change["key"], old, new


def _attempts(attempts: list[Attempt]) -> Block:
    if not attempts:
        return Paragraph("The folder holds no other attempt at post-training or probing.")
    rows: list[Row] = [
        [
            Cell(attempt["stage"], f"finished {attempt['finished']}"),
            phrases.percent(attempt["accuracy"]),
            _what_changed(attempt["changes"]),
        ]
        for attempt in attempts
    ]
    return Table(
        "Repeated attempts",
        ["Stage", "Accuracy", "What the study changed"],
        rows,
        "Finished post-training and probe stages in this folder that the study does not "
        "use. No interval allows for choosing among attempts.",
        words=3,
    )


def _what_changed(changes: list[Change] | None) -> str:
    if changes is None:
        return "It dropped this stage."
    if not changes:
        return "Nothing in its manifest."
    return "; ".join(
        f"another {key.removeprefix('inputs.')} as input"
        if key.startswith("inputs.")
        else f"{key.removeprefix('settings.')}: {old} → {new}"
        for key, old, new in map(_change, changes)
    )
