"""How training went: each stage's loss or reward, and what was chosen on validation."""

import math
from collections.abc import Iterable, Iterator
from functools import partial

from evals.report import phrases
from evals.report.charts.style import ARM_COLOURS, METHOD_COLOURS
from evals.report.charts.training import MOST_POINTS, Line, progress
from evals.report.document import Block, Chart, Group, Paragraph, Row, Section, Table
from evals.report.sections.choices import choices
from evals.report.shapes import Report
from evals.run_folder.reader import FinishedStage, RunFolder
from evals.run_folder.rescue import lone_subjects

# Each stage of training comes with the name of its line in a chart, which is usually its arm.
NamedStages = list[tuple[str, FinishedStage]]


def training(report: Report, run: RunFolder) -> Section:
    rows: list[Row] = []
    charts: list[Block] = []
    for title, stages in _groups(report, run):
        rows += [_summary(stage) for _, stage in stages]
        if logged := [(name, stage) for name, stage in stages if stage.updates]:
            charts.append(_chart(f"training-{len(charts) + 1}", title, logged))
    blocks: list[Block] = []
    if not any(model.training for model in run.models("before")):
        text = "This study pretrained neither arm. " + (
            "Arms that are given as checkpoints may differ in more than their tokenizer."
            if report["arms_given"]
            else "The subject is the bare transplant, and the comparator the base."
        )
        blocks.append(Paragraph(text, "quiet"))
    if rows:
        header = ["Stage", "Steps", "Tokens", "Learning rate", "Loss", "Reward", "Mixed groups"]
        table = Table("", header, rows, "Loss and reward are those of the first and last step.")
        blocks += [Group(charts), Group([table], "Each training stage")]
    return Section("training", "Training", blocks + choices(report, run))


def _groups(report: Report, run: RunFolder) -> Iterator[tuple[str, NamedStages]]:
    """Yield a title and the training stages for each chart. Each step of a chain has its own."""
    before = [model for model in run.models("before") if model.training]
    yield "Continued pretraining", [(model.arm or "", run.training(model)) for model in before]
    lone = {mix: model for mix, model in lone_subjects(run).items() if model.training}
    yield "Recovery pretraining", [(mix, run.training(model)) for mix, model in lone.items()]
    for cure in run.methods:
        models = run.models("after", method=cure)
        arms = {stage.folder: one.arm or "" for one in models for stage in run.trainings(one)}
        for step in run.study.steps(cure):
            stages = [(arms[stage.folder], stage) for stage in run.step_runs(cure, step)]
            yield phrases.step_label(report, cure, step.name), stages


def _chart(name: str, title: str, stages: NamedStages) -> Chart:
    # The loss of a policy gradient hovers about zero and says nothing of progress.
    _, first = stages[0]
    is_rewarded = first.updates[0].reward is not None
    lines = [
        Line(
            label.replace("_", " "),
            ARM_COLOURS.get(label) or METHOD_COLOURS[position],
            [update.step for update in stage.updates],
            [update.reward if is_rewarded else update.loss for update in stage.updates],
        )
        for position, (label, stage) in enumerate(stages)
    ]
    caption = (
        "The mean reward, which by default is the share of rollouts that were right."
        if is_rewarded
        else "Loss per token, whose level does not compare across tokenizers or mixes of text."
    )
    if max(len(line.updates) for line in lines) > MOST_POINTS:
        caption += f" Steps are averaged into {MOST_POINTS} points."
    if len(lines) > 2:
        caption += " One line for each seed."
    draw = partial(progress, lines=lines, quantity="Reward" if is_rewarded else "Loss")
    return Chart(name, title, caption, draw, 2.5)


def _summary(stage: FinishedStage) -> Row:
    return [
        stage.manifest.stage,
        f"{stage.facts.steps:,}",
        f"{stage.facts.tokens:,}",
        f"{stage.facts.learning_rate:g}",
        _first_and_last(update.loss for update in stage.updates),
        _first_and_last(update.reward for update in stage.updates),
        phrases.percent(stage.facts.mixed_groups),
    ]


def _first_and_last(logged: Iterable[float | None]) -> str:
    values = [value for value in logged if value is not None]
    if not values:
        return phrases.NONE
    ends = (values[0], values[-1])
    return " → ".join(phrases.number(v, ".3f") if math.isfinite(v) else "not finite" for v in ends)
