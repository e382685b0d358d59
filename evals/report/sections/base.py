"""What each arm still lacks of the untouched base, and the rescue fraction."""

from evals.arms import ARMS
from evals.report import phrases, summary
from evals.report.document import Block, Group, Paragraph, Row, Section, Table
from evals.report.phrases import difference, percent, points
from evals.report.shapes import Report, Rescued
from evals.run_folder.rescue import MIXES


def gap_to_base(report: Report) -> Section:
    base, title = report["base"], "Gap to the base"
    if base is None:
        missing = "This study has no base model, so the gap to it was not measured."
        return Section("base", title, [Paragraph(missing, "quiet")])
    gaps = [base["before"], *base["methods"].values()]
    rows: list[Row] = [
        [name, *(difference(gap[arm]) for arm in ARMS)]
        for (name, _), gap in zip(summary.stages(report), gaps, strict=True)
    ]
    tables: list[Block] = [
        Table("Accuracy minus the base's, points", ["Stage", "Subject", "Comparator"], rows)
    ]
    if report["rescue"]:
        tables.append(_rescue(report, report["rescue"]))
    lead = Paragraph(
        f"The untouched base scores {percent(base['accuracy'])}. The deficit cannot show what both "
        "arms lost or gained together; this gap does. The base itself had no post-training."
    )
    return Section("base", title, [lead, Group(tables)])


def _rescue(report: Report, rescue: Rescued) -> Table:
    mixes = [
        ("Without math", rescue["without_math_accuracy"], rescue["gap_without_math"]),
        ("With math", rescue["with_math_accuracy"], rescue["gap_with_math"]),
    ]
    rows: list[Row] = [[name, percent(accuracy), difference(gap)] for name, accuracy, gap in mixes]
    role = f"The reference is {phrases.reference(report)}."
    if report["reference_is_measured"] and report["reference"] is not None:
        role = "It is this study's reference."
    if rescue["has_gap"]:
        note = (
            f"The measured rescue fraction is {phrases.share(rescue['fraction'])}, after "
            f"{phrases.tokens(rescue['tokens'])} tokens. It is the part of the gap to the base "
            f"that math in the mix closed, and not a recovered share. {role}"
            f"{_gains_from_math(report)}"
        )
    else:
        note = (
            "Without math the model was not significantly behind the base, so there was "
            "nothing to rescue, and there is no fraction."
        )
    header = ["Mix", "Accuracy", "Points behind the base"]
    return Table("The subject after recovery pretraining", header, rows, note)


def _gains_from_math(report: Report) -> str:
    """Math may help any model, and the fraction cannot tell that from a repair of the swap."""
    if not all(mix in report["methods"] for mix in MIXES):
        return ""
    without, with_math = (report["methods"][mix]["after"] for mix in MIXES)
    subject = points(with_math["subject_accuracy"] - without["subject_accuracy"])
    comparator = points(with_math["comparator_accuracy"] - without["comparator_accuracy"])
    return (
        f" Math in the mix moved the subject by {subject} points, and the comparator by "
        f"{comparator}. Only the difference between the two bears on the swap."
    )
