"""The report of a study, computed from the files of its run folder alone."""

from data_gen.base.files import PathText, user_path


def report(folder: PathText, *, bundle: PathText | None = None) -> dict:
    """Rebuild a run folder's report and return its JSON; `bundle` is a new folder to publish."""
    # Late, so that printing a summary or --help needs neither Matplotlib nor SciPy.
    from evals.report.files import write_report

    return write_report(user_path(folder), None if bundle is None else user_path(bundle))
