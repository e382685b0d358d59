"""The report of a study, computed from the files of its run folder alone."""

from pathlib import Path


def build_report(folder: Path) -> dict:
    """Write report.html, report.md and report.json in the folder, and return the JSON."""
    return report(folder)


def report(folder: Path | str, bundle: Path | str | None = None) -> dict:
    """Rebuild a run folder's report and return its JSON; `bundle` is a new folder to publish."""
    # Late, so that printing a summary or --help needs neither Matplotlib nor SciPy.
    from evals.report.writing import write_report

    return write_report(Path(folder), None if bundle is None else Path(bundle))
