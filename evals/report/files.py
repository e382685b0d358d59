"""Writing a report: its content is gathered, composed into one Document, and rendered."""

import json
import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from data_gen.base.destinations import check_free
from data_gen.base.errors import InputError
from data_gen.base.files import replacing
from evals.report import repair
from evals.report.as_html import as_html
from evals.report.as_markdown import as_markdown
from evals.report.bundle import latex_table, write_bundle
from evals.report.content import gather
from evals.report.local_paths import without_local_paths
from evals.report.sections import compose
from evals.report.shapes import RepairReport, Report
from evals.run_folder.reader import read_run_folder


def write_report(folder: Path, bundle: Path | None) -> Report | RepairReport:
    run = read_run_folder(folder)
    public = without_local_paths(run.study.model_dump(include={"recipe", "warnings"}))
    run = replace(run, study=run.study.model_copy(update=public))
    if bundle is not None:
        check_free(bundle)
    report: Report | RepairReport
    if run.study.is_repair:
        report = repair.gather(run)
        document, tables = repair.compose(report, run), {}
    else:
        report = study_report = gather(run)
        document = compose(study_report, run)
        tables = {"table.tex": latex_table(study_report).encode()}
    files = {
        "report.html": as_html(document).encode(),
        "report.md": as_markdown(document).encode(),
        "report.json": (json.dumps(report, indent=2, allow_nan=False) + "\n").encode(),
    }
    if bundle is not None:
        write_bundle(run, document, files | tables, bundle)
    try:
        _replace(folder, files)
    except InputError:
        if bundle is None:
            raise
        logging.getLogger(__name__).warning(
            "%s cannot be written, so its report stays as it was. The bundle has the new one.",
            folder,
        )
    return report


def _replace(folder: Path, files: dict[str, bytes]) -> None:
    """Write all files before replacing any, so that a full disk leaves the old report whole."""
    try:
        with ExitStack() as drafts:
            for name, content in files.items():
                drafts.enter_context(replacing(folder / name)).write_bytes(content)
    except OSError as error:
        raise InputError(
            f"Cannot write the report in {folder}: {error.strerror}. "
            "Copy the folder to a place with room that you can write to."
        ) from None
