"""The main table and the sentences that the page, the LaTeX table and the terminal share."""

from evals.report import phrases
from evals.report.document import Cell, Row, Table
from evals.report.readings import saw_probes_wordings
from evals.report.shapes import FirstItems, Outcome, Report
from evals.stats.shapes import DeficitJson

Stages = list[tuple[str, DeficitJson]]


def stages(report: Report, part: Outcome | FirstItems | None = None) -> Stages:
    """Title the deficit before and after each method, on the whole probe or on a part of it."""
    found = part or report
    after = [
        (f"After {phrases.label(report, name)}", found["methods"][name]["after"])
        for name in found["methods"]
    ]
    return [("Before", found["before"]), *after]


def main_table(report: Report) -> Table:
    shares = [Cell(""), *map(phrases.marked_share, report["methods"].values())]
    rows: list[Row] = [
        [name, *phrases.stage(found), share]
        for (name, found), share in zip(stages(report), shares, strict=True)
    ]
    return Table("", ["Stage", *phrases.STAGE, "Recovered share"], rows)


def contrast_sentences(report: Report) -> list[str]:
    """Return a sentence for each pair of methods that differs, and one for all the others."""
    found = report["contrasts"]
    shown = [
        phrases.sentences([one["sentence"]]) for one in found if one["leader"] or len(found) == 1
    ]
    if rest := len(found) - len(shown):
        which = f"the other {phrases.count(rest, 'pair')}" if shown else f"any of the {rest} pairs"
        shown.append(f"No difference was shown for {which} of methods. One may still exist.")
    return shown


def wordings_caution(report: Report) -> str | None:
    """Name the methods that trained on the probe's own wordings, if any did."""
    names = [name for name, kind in report["wordings"].items() if saw_probes_wordings(kind)]
    if not names:
        return None
    is_all = len(names) == len(report["wordings"])
    who = "Post-training" if is_all else phrases.listed(map(phrases.method_name, names))
    return f"{who} used the probe's own wordings, so a gain may be one of format."
