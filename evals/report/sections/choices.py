"""What was chosen on validation problems: each step's settings, and GRPO's strata."""

from typing import Any

from evals.arms import ARMS
from evals.report import phrases
from evals.report.document import Block, Cell, Group, Paragraph, Row, Table
from evals.report.phrases import percent
from evals.report.shapes import Report
from evals.run_folder.reader import RunFolder
from evals.run_folder.schema import GroupFigures, Signal, Sweep, Trial
from evals.run_folder.treatment import read_signal, read_sweep


def choices(report: Report, run: RunFolder) -> list[Block]:
    rows: list[Row] = []
    signals: list[Block] = []
    for cure in run.methods:
        for step in run.study.steps(cure):
            label = phrases.step_label(report, cure, step.name)
            if sweep := read_sweep(run, step):
                rows += _sweep(label, sweep)
            if signal := read_signal(run, step):
                signals += _signal(label, signal, sweep.settings if sweep else {})
    if not rows:
        return signals
    note = (
        "Accuracy on validation problems. The trial with the best mean of the arms is chosen. "
        "An early round has a share of the budget."
    )
    table = Table("", ["Method", "Learning rate", "Subject", "Comparator"], rows, note, words=2)
    return [Group([table], "Sweeps"), *signals]


def _sweep(label: str, sweep: Sweep) -> list[Row]:
    early = Cell(label, "early round")
    rows = [[early, *_trial(trial, is_chosen=False)] for trial in sweep.early_trials]
    for trial in sweep.trials:
        is_chosen = (trial.learning_rate, trial.settings) == (sweep.learning_rate, sweep.settings)
        rows.append([early if sweep.finalists else Cell(label), *_trial(trial, is_chosen)])
    return rows


def _trial(trial: Trial, is_chosen: bool) -> Row:
    name = f"{trial.learning_rate:g}"
    if trial.settings:
        name += f", {_settings(trial.settings)}"
    if is_chosen:
        name += " (chosen)"
    return [name, *(percent(trial.accuracy.get(arm)) for arm in ARMS)]


def _settings(settings: dict[str, Any]) -> str:
    return ", ".join(f"{key} {value}" for key, value in settings.items())


def _figures(found: GroupFigures) -> Row:
    shares = (found.mixed, found.correct, found.extracted, found.cut_off)
    return [f"{found.groups:,}", *map(percent, shares)]


def _signal(label: str, signal: Signal, chosen: dict[str, Any]) -> list[Block]:
    used = next((one for one in signal.variants if one.settings == chosen), signal.variants[0])
    header = ["Groups", "Mixed", "Right", "Extracted", "Cut off"]
    arms: list[Row] = [
        [Cell(arm.capitalize(), _settings(sampled.settings)), *_figures(found)]
        for sampled in signal.variants
        for arm, found in sampled.arms.items()
    ]
    strata: list[Row] = [
        [Cell(name, "left out" if name in used.left_out else ""), *_figures(found)]
        for name, found in used.strata.items()
    ]
    note = (
        "Sampled on validation problems before training. A group is mixed when some of its "
        "rollouts are right and some wrong; no other group gives a gradient."
    )
    tables: list[Block] = [
        Table("Each arm, on the strata that were kept", ["Arm", *header], arms, note),
        Table("Each stratum, both arms together", ["Stratum", *header], strata),
    ]
    blocks: list[Block] = []
    if used.left_out:
        text = (
            f"{label} did not train on {len(used.left_out)} of {len(strata)} kinds of problem, "
            "in which too few groups had mixed rewards. Both arms left out the same ones."
        )
        blocks.append(Paragraph(text))
    return [*blocks, Group(tables, f"The signal for {label}")]
