"""What goes wrong: the kinds of mistake in each arm, before and after each method."""

from evals.mistakes import KINDS
from evals.report import phrases, readings, summary
from evals.report.document import Block, Cell, Group, Paragraph, Row, Section, Table
from evals.report.shapes import Report
from evals.stats.shapes import MistakeRatesJson

_MEANINGS = {
    "order": "the right numbers in another order, or the smaller of two",
    "sign": "the right digits with another sign",
    "one_digit": "one digit is wrong",
    "several_digits": "more than one digit is wrong",
    "wrong_length": "too few or too many digits before the decimal mark",
    "wrong_formula": "another formula",
    "not_extracted": "no answer could be read",
}


def mistakes(report: Report) -> Section:
    found = report["mistakes"]
    names = [name for name, _ in summary.stages(report)]
    stages = [
        {one["kind"]: one for one in stage}
        for stage in (found["before"], *found["methods"].values())
    ]
    kinds = [kind for kind in KINDS if any(kind in stage for stage in stages)]
    if not kinds:
        return Section("mistakes", "What goes wrong", [Paragraph("No model made a mistake.")])
    rates: list[Row] = []
    for kind in kinds:
        subject = (at[kind]["subject_rate"] if kind in at else 0 for at in stages)
        comparator = (at[kind]["comparator_rate"] if kind in at else 0 for at in stages)
        rates.append([_name(kind), "subject", *map(phrases.percent, subject)])
        rates.append(["", "comparator", *map(phrases.percent, comparator)])
    parts: list[Row] = [
        [_name(kind), *(phrases.deficit(at[kind]) if kind in at else Cell("0") for at in stages)]
        for kind in kinds
    ]
    meanings = " ".join(f"{_name(kind).capitalize()}: {_MEANINGS[kind]}." for kind in kinds)
    note = (
        "Each column adds up to the deficit. These are descriptions, not tests: the intervals are "
        "not corrected for their number."
    )
    blocks: list[Block] = [
        Paragraph(" ".join(map(_largest, names, stages))),
        Table("Mistakes, of all prompts", ["Kind", "Arm", *names], rates, meanings, words=2),
        Group(
            [Table("", ["Kind", *names], parts, note)], "Each kind's part of the deficit, points"
        ),
    ]
    return Section("mistakes", "What goes wrong", blocks)


def _name(kind: str) -> str:
    return kind.replace("_", " ")


def _largest(when: str, stage: dict[str, MistakeRatesJson]) -> str:
    shown = [one for one in stage.values() if readings.is_below_zero(one["ci"])]
    if not shown:
        return f"{when}, no kind of mistake is clearly more common in the subject."
    most = min(shown, key=lambda one: one["deficit"])
    return (
        f"{when}, the subject's largest clear excess is of the kind “{_name(most['kind'])}”: "
        f"{phrases.percent(most['subject_rate'])} of prompts against the comparator's "
        f"{phrases.percent(most['comparator_rate'])}."
    )
