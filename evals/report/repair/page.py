"""A repair's report as a page."""

import math
from collections.abc import Iterator

from evals.report import phrases, side_by_side
from evals.report.document import (
    Block,
    Cautions,
    Cell,
    Completion,
    Document,
    Paragraph,
    Row,
    Sample,
    Section,
    Table,
)
from evals.report.parts import PROBE, REPLIES, TEXT
from evals.report.repair.findings import is_unknown, is_worse
from evals.report.sections.provenance import provenance
from evals.report.shapes import Measure, RepairReport
from evals.report.side_by_side import ModelName, change, name
from evals.run_folder.reader import RunFolder
from evals.run_folder.schema import Choice, Difficulty, Replay, Validation

MODELS: tuple[ModelName, ...] = ("original", "swapped", "repaired")
_SIZE_KEYS = {TEXT: "corpus.held_out_bytes", PROBE: "probe.items", REPLIES: "repair.reply_prompts"}


def compose(report: RepairReport, run: RunFolder) -> Document:
    sections = [_unknown(report), _replies(report), _benefit(report), _control(report)]
    return document(report, [*filter(None, sections), training(report), provenance(run)])


def document(report: RepairReport, sections: list[Section]) -> Document:
    """Put the report's answer before the sections. A repaired model's card opens with it too."""
    models = report["models"]
    opening: list[Block] = [
        Paragraph(
            f"The original is {models['original']}, and the swapped model {models['swapped']}."
        ),
        side_by_side.table(report["measures"], MODELS),
        Cautions(report["cautions"]),
    ]
    verdict = _verdict(report)
    return Document(report["name"], report["note"], verdict, report["headline"], opening, sections)


def _verdict(report: RepairReport) -> Cell:
    found = report["measures"]
    if report["verdict"] == "worse":
        return Cell(f"worse on {sum(map(is_worse, found))} of {len(found)} measures", tone="bad")
    if report["verdict"] == "unknown":
        return Cell(f"unknown on {len(report['unknown'])} of {len(found)} measures", tone="warn")
    return Cell("no loss beyond the margins", tone="good")


def _unknown(report: RepairReport) -> Section | None:
    rows = [_way_to_know(one) for one in report["measures"] if is_unknown(one)]
    note = (
        "The last column supposes that the estimate holds. More items train nothing again. More "
        "prompts train a control again, and whatever follows a choice that they change. More "
        "held-out text or conversations leave other text to train on, so all is trained again."
    )
    header = ["", "To find out", "Loss at worst", "Margin", "Data needed"]
    table = Table("", header, rows, note, words=2)
    return Section("unknown", "What is unknown", [table]) if rows else None


def _way_to_know(found: Measure) -> Row:
    difference = found["changes"]["repaired"]
    worst = side_by_side.worst_loss(found, difference)
    loss = side_by_side.as_loss(found, difference["estimate"])
    needed = "more"
    if worst is not None and loss != found["margin"]:
        # An interval narrows with the root of the data, until it lies on one side of the margin.
        times = math.ceil(((worst - loss) / (found["margin"] - loss)) ** 2)
        needed = f"{max(2, times)} times" if times <= 100 else "over 100 times"
    way = f"Raise {_SIZE_KEYS[found['test']]}" if found["test"] in _SIZE_KEYS else "Ask more"
    if found.get("works", found["items"]) < found["items"]:
        way = "Give text from more works"
    return [name(found), way, _amount(found, worst), _amount(found, found["margin"]), needed]


def _amount(found: Measure, value: float | None) -> str:
    if value is None:
        return "any"
    return f"{100 * value:.1f} points" if found["unit"] == "accuracy" else f"{value:.3f}"


def _replies(report: RepairReport) -> Section | None:
    cards: list[Block] = []
    for sample in report["samples"]:
        completions = []
        for model, reply in sample["replies"].items():
            # A base model is not meant to stop.
            faults = [one for one in reply["faults"] if report["is_chat"] or one != "does not stop"]
            grade = ", ".join(faults) or "passes"
            completions.append(Completion(model.capitalize(), reply["text"], grade, not faults))
        cards.append(Sample(sample["language"], sample["prompt"], None, completions))
    what = "replies to" if report["is_chat"] else "continuations of"
    lead = Paragraph(
        f"These are the greedy {what} each language's first prompts. The checks do not say whether "
        "a reply is right or helpful. Drift is in the bits per byte that a model needs for the "
        "original's replies, as far as those are in the language and do not loop."
    )
    return Section("replies", "What the models write", [lead, *cards]) if cards else None


def _benefit(report: RepairReport) -> Section | None:
    rows: list[Row] = []
    for language, models in report["usage"].items():
        original, repaired = models["original"], models["repaired"]
        new_tokens = (repaired["new_tokens_in_text"], repaired["new_tokens_written"])
        rows.append(
            [
                language,
                _beside(original["tokens_a_word"], repaired["tokens_a_word"], ".2f"),
                _beside(original["words_read_a_second"], repaired["words_read_a_second"], ",.0f"),
                _beside(
                    original["words_written_a_second"], repaired["words_written_a_second"], ".1f"
                ),
                *map(phrases.percent, new_tokens),
            ]
        )
    header = ["", "Tokens a word", "Words read a second", "Words written a second"]
    header += ["New tokens in the text", "New tokens written"]
    note = (
        "Each cell goes from the original to the repaired model. Both were timed in transformers "
        "on this run's device, one request at a time. Writing is the measured tokens a second, "
        "times the words a token of the model's own replies in the language. Words lie between "
        "spaces, and in a script without them each letter counts as one."
    )
    table = Table("", header, rows, note)
    return Section("benefit", "What the new tokenizer saves", [table]) if rows else None


def _beside(original: float | None, repaired: float | None, style: str) -> Cell:
    text = f"{phrases.number(original, style)} → {phrases.number(repaired, style)}"
    return Cell(text, f"× {repaired / original:.2f}" if original and repaired else "")


def _control(report: RepairReport) -> Section | None:
    if not (cost := report["control"]):
        return None
    lead = (
        "The control is the original, trained on the same text, problems and steps as the phases "
        f"that were kept. That took {cost['tokens']:,} of its own tokens and "
        f"{phrases.duration(cost['seconds'])}, outside the budget."
    )
    if report["rejected_for"]:
        said = f"{lead} The trained model was not kept, so no effect of the tokenizer is given."
        return Section("control", "Tokenizer or practice", [Paragraph(said)])
    rows: list[Row] = [
        [
            name(one),
            side_by_side.score(one, one["control"]),
            change(one, one["changes"]["control"]),
            change(one, one["tokenizer_effect"]),
            side_by_side.judgement(one["tokenizer_effect"]),
        ]
        for one in report["measures"]
    ]
    note = (
        "Practice is the control minus the original, and the tokenizer's effect is the repaired "
        "model minus the control. Each was trained once, with settings chosen for the swapped "
        "model, so the intervals leave out how much two runs differ."
    )
    table = Table("", ["", "Control", "Practice", "Tokenizer's effect", "Is"], rows, note)
    return Section("control", "Tokenizer or practice", [Paragraph(lead), table])


def training(report: RepairReport) -> Section:
    choices = {phase["method"]: Choice.model_validate(phase) for phase in report["phases"]}
    start = next(iter(choices.values())).start
    rows: list[Row] = [["swapped", "", "", "", *_scores(start), ""]]
    notes = []
    for step, choice in choices.items():
        for number, trial in enumerate(choice.trials):
            facts, is_kept = trial.training, number == choice.kept
            settings = {k: v for k, v in trial.settings.items() if v or k != "learning_rate"}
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
            if worse := trial.validation.worse_at:
                notes.append(
                    f"After {phrases.method_name(step)}, the model was worse than the swapped one "
                    f"on {phrases.listed(worse)}."
                )
    header = ["Phase", "Settings", "Tokens", "Teacher's", *start.bits_per_byte, "Accuracy"]
    written = {"Replies": start.replies, "Drift": start.drift}
    header += [*(name for name, one in written.items() if one is not None), ""]
    rule = (
        "The scores are on validation data, which is apart from the data above. A phase is kept if "
        "it helps there: a point of accuracy, three points of good replies, or 0.01 less drift, "
        "count as much as 1% fewer bits per byte. What a later phase can mend is not held against "
        "an earlier one. In this drift, a prompt without a good reply of the original counts as 0."
    )
    table = Table("", header, rows, " ".join([rule, *dict.fromkeys(notes)]), words=2)
    return Section("training", "Training", [Paragraph(" ".join(_spending(report))), table])


def _spending(report: RepairReport) -> Iterator[str]:
    yield (
        f"The repaired model was trained on {report['tokens']:,} tokens of a budget of "
        f"{report['budget_tokens']:,}. Apart from those, {report['discarded_tokens']:,} went into "
        f"models that were dropped, and teachers read or wrote {report['teacher_tokens']:,}."
    )
    if report["replay"]:
        replay = Replay(**report["replay"])
        kept = (
            f"{one.kept:,} of {one.written:,} in {key}" for key, one in replay.languages.items()
        )
        yield (
            f"The original's own replies made {replay.share:.0%} of the text. Those that were in "
            f"the language, stopped and did not loop were replayed: {phrases.listed(kept)}."
        )
    if report["difficulty"]:
        level = Difficulty(**report["difficulty"])
        keys = ", ".join(f"{key} {value}" for key, value in level.problems.items())
        yield (
            f"The problems are {f'eased to {keys}' if keys else 'as hard as the recipe says'}. "
            f"The original solved {level.accuracy:.0%} of those for validation."
        )


def _scores(validation: Validation) -> list[str]:
    bits = (f"{one:.3f}" for one in validation.bits_per_byte.values())
    rates = (one for one in (validation.accuracy, validation.replies) if one is not None)
    drift = [] if validation.drift is None else [f"{validation.drift:.3f}"]
    return [*bits, *map(phrases.percent, rates), *drift]
