"""The report of a study, computed from the files of its run folder alone."""

from typing import Any

from data_gen.base.files import PathText, user_path


def report(folder: PathText, *, bundle: PathText | None = None) -> dict[str, Any]:
    """Write report.html, report.md and report.json anew, and return the content of the last.

    Args:
        folder: The run folder of a finished study or repair, or a bundle. No model is loaded.
        bundle: A new or empty folder, which also gets the report, all that it was computed from,
            and figures for a paper. It gets no weights, and no text that was trained on.
    """
    # The import comes late, so that --help needs neither Matplotlib nor SciPy.
    from evals.report.files import write_report

    return dict(write_report(user_path(folder), None if bundle is None else user_path(bundle)))
