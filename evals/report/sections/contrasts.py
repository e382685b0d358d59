"""Whether one method is better than another."""

from collections.abc import Iterator

from evals.report import phrases, readings, summary
from evals.report.document import Block, Cell, Paragraph, Row, Section, Table
from evals.report.shapes import Report
from evals.stats.shapes import ContrastJson
from evals.stats.wording import p_value


def contrasts(report: Report) -> Iterator[Section]:
    if not (found := report["contrasts"]):
        return
    blocks: list[Block] = [Paragraph(sentence) for sentence in summary.contrast_sentences(report)]
    if caution := summary.wordings_caution(report):
        blocks.append(Paragraph(caution, "warn"))
    note = (
        "Each figure is the first method's minus the second's, on the same items, with the "
        "variance between the seeds of both. A positive one favours the first. Each method stands "
        "at the end of its own training, whatever that cost. The two-sided p-values are corrected "
        f"for {phrases.count(len(found), 'pair')} by Holm's method; the intervals are not."
    )
    header = ["Pair", "Deficit, points", "Share", "Subjects alone, points", "Ahead"]
    table = Table("", header, [_row(report, one) for one in found], note)
    yield Section("contrasts", "One method against another", [*blocks, table])


def _row(report: Report, contrast: ContrastJson) -> Row:
    first, second = (
        phrases.marked_label(report, one) for one in (contrast["first"], contrast["second"])
    )
    p = p_value(contrast["p_holm"])
    if contrast["leader"] is None:
        ahead = Cell("not shown", p, "quiet")
    elif contrast["lead_from_comparator"]:
        ahead = Cell(phrases.method_name(contrast["leader"]), f"{p}; by its comparator", "warn")
    else:
        ahead = Cell(phrases.method_name(contrast["leader"]), p)
    has_deficit = readings.has_deficit(report)
    return [
        Cell(first, f"minus {second}"),
        phrases.difference(contrast["difference"]),
        phrases.share(contrast["share_difference"]) if has_deficit else "no deficit",
        phrases.difference(contrast["subject_difference"]),
        ahead,
    ]
