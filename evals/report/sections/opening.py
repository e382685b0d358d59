"""What follows the headline: the verdict's reasons, its two readings, and the cautions."""

from evals.report import phrases, readings
from evals.report.document import Block, Cautions, Cell, Paragraph, Row, Table
from evals.report.shapes import Report
from evals.stats.shapes import MethodJson, ReferenceTestJson
from evals.stats.wording import p_value


def opening(report: Report) -> list[Block]:
    blocks: list[Block] = [Paragraph(phrases.sentences(report["reasons"]))]
    if readings.declared(report):
        blocks.append(_readings(report))
    if report["cautions"]:
        blocks.append(Cautions(report["cautions"]))
    terms = (
        "The subject is the model with the new tokenizer; the comparator kept its own. The "
        "deficit is subject minus comparator on the same prompts, in percentage points. "
        "Intervals are 95% intervals, with the item as the unit. The reference is the share "
        "of the deficit that a method has to beat."
    )
    if reconstruction := phrases.reconstruction(report):
        terms += (
            " Hypothesis H51 holds that brief post-training wins back a larger share than long "
            f"recovery pretraining does.{reconstruction}"
        )
    return [*blocks, Paragraph(terms, "quiet")]


def tested(method: MethodJson, test: ReferenceTestJson | None) -> Cell:
    """Say whether a method passed one of its tests against the reference."""
    if test is None:
        return _yes_or_no(None)
    if not test["applies"]:
        return _yes_or_no(None, phrases.ONE_SEED if readings.has_one_seed(method) else "")
    return _yes_or_no(test["passes"], p_value(test["p_above"]))


def _yes_or_no(answer: bool | None, detail: str = "") -> Cell:
    if answer is None:
        return Cell("does not apply", detail, "quiet")
    return Cell("yes", detail, "good") if answer else Cell("no", detail, "quiet")


def _readings(report: Report) -> Table:
    rows: list[Row] = []
    for name, method in readings.declared(report).items():
        is_blocked = method["test"]["passes"] and readings.is_blocked(method)
        test = (
            Cell("blocked", "by a guard", "warn") if is_blocked else tested(method, method["test"])
        )
        label, plain = phrases.label(report, name), _yes_or_no(method["plain_reading"])
        rows.append([label, phrases.marked_share(method), plain, test, phrases.verdict(method)])
    if report["verdict"] != "invalid":
        plain = _yes_or_no(report["plain_reading"])
        rows.append(["Overall", "", plain, "", phrases.verdict(report)])
    title = "Each method's share"
    if report["reference"] is not None:
        title = f"Is the share above the reference of {phrases.share_value(report['reference'])}?"
    return Table(
        title,
        ["Method", "Recovered share", "Plain reading", "Tested reading", "Verdict"],
        rows,
        "The plain reading asks only whether the estimate is "
        "above the reference. The tested reading asks whether it is so beyond chance, one-sided "
        "at 2.5%, and takes more than one seed; with the guards, it gives each method's verdict. "
        "To refute a method, its share must be below the reference at 2.5% divided by the number "
        "of methods. The overall verdict is supported only if every method's is, and refuted if "
        "any is. All are about the models of this study.",
    )
