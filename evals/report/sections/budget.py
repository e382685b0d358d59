"""The tokens that each method used of its cap, and that each step of a chain used of its own."""

from collections.abc import Iterable

from evals.arms import ARMS
from evals.report import phrases
from evals.report.document import Cell, Row, Table
from evals.report.shapes import Report
from evals.run_folder.reader import RunFolder
from evals.run_folder.schema import StepEntry
from evals.run_folder.treatment import read_signal, read_sweep


def budgets(report: Report, run: RunFolder) -> list[Table]:
    has_chain = any(run.study.method(cure).steps for cure in run.methods)
    return [_methods(report, run), _steps(report, run)] if has_chain else [_methods(report, run)]


def _methods(report: Report, run: RunFolder) -> Table:
    note = (
        "The cap is per method, arm and seed, in each arm's own tokens. With several seeds, the "
        "largest count is shown. Tokens spent on choosing the settings are apart from it."
    )
    rows: list[Row] = []
    for name, spending in report["spending"].items():
        cap = None if report["methods"][name]["is_pretraining"] else report["budget_tokens"]
        most = (max(each["tokens"][arm] for each in spending["runs"]) for arm in ARMS)
        choosing = _choosing(run, run.study.steps(name))
        rows.append([phrases.label(report, name), *(_used(spent, cap) for spent in most), choosing])
        if teacher := spending["teacher_tokens"]:
            note += f" So are up to {teacher:,} that the teacher of {name} read."
    title = f"Tokens used against the cap of {report['budget_tokens']:,}"
    return Table(title, ["Method", "Subject", "Comparator", "Sweep"], rows, note)


def _steps(report: Report, run: RunFolder) -> Table:
    def used(cure: str, step: StepEntry, arm: str) -> Cell:
        spent = [stage.tokens for stage in run.step_runs(cure, step, arm=arm)]
        return _used(max(spent), step.budget_tokens) if spent else Cell("not trained")

    rows: list[Row] = [
        [
            phrases.step_label(report, cure, step.name),
            f"{step.budget_tokens:,}",
            *(used(cure, step, arm) for arm in ARMS),
            _choosing(run, [step]),
        ]
        for cure in run.methods
        for step in run.study.method(cure).steps
    ]
    return Table(
        "Tokens used by each step of a chain",
        ["Step", "Cap", "Subject", "Comparator", "Sweep"],
        rows,
        "A chain's steps divide its cap among them. They are listed in the order of training, "
        "and each later one goes on from the model that the one before left.",
    )


def _used(spent: int, cap: int | None) -> Cell:
    if cap is None:
        return Cell(f"{spent:,}", "no cap")
    if spent > cap:
        return Cell(f"{spent:,}", f"{spent - cap:,} over the cap", "bad")
    return Cell(f"{spent:,}", f"{phrases.percent(spent / cap)} used" if cap else "")


def _choosing(run: RunFolder, steps: Iterable[StepEntry]) -> str:
    """Write the tokens that the steps' sweeps and signal checks took."""
    choices = [one for step in steps for one in (read_sweep(run, step), read_signal(run, step))]
    spent = [choice.tokens for choice in choices if choice]
    return f"{sum(spent):,}" if spent else "no sweep"
