"""How training went, and what the models wrote."""

import math
from collections.abc import Iterator
from functools import partial

from evals.arms import ARMS
from evals.report import charts, phrases
from evals.report.document import (
    Block,
    Chart,
    Completion,
    Group,
    Paragraph,
    Row,
    Sample,
    Section,
    Table,
)
from evals.report.sections.choices import choices
from evals.run_folder.reader import FinishedStage, RunFolder
from evals.run_folder.schema import LoggedStep

# A line of a chart has a name, such as its arm, and the stage that it shows.
Line = tuple[str, FinishedStage]

_OUTCOMES = {
    (False, True): "Only the comparator was right",
    (True, False): "Only the subject was right",
    (False, False): "Both were wrong",
    (True, True): "Both were right",
}


def training(report: dict, run: RunFolder) -> Section:
    rows: list[Row] = []
    curves: list[Block] = []
    for title, lines in _groups(report, run):
        rows += [_summary(stage) for _, stage in lines]
        if logged := [(line, stage) for line, stage in lines if stage.steps]:
            curves.append(_curves(f"training-{len(curves) + 1}", title, logged))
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
        blocks += [Group(curves), Group([table], "Each training stage")]
    return Section("training", "Training", blocks + choices(report))


def _groups(report: dict, run: RunFolder) -> Iterator[tuple[str, list[Line]]]:
    """Yield a title and the training stages for each chart. Each step of a chain has its own."""
    before = [model for model in run.models("before") if model.training]
    yield "Continued pretraining", [(model.arm or "", run.training(model)) for model in before]
    rescued = [model for model in run.models("rescue") if model.training]
    yield "Recovery pretraining", [(model.method or "", run.training(model)) for model in rescued]
    for cure in run.methods:
        models = run.models("after", method=cure)
        arms = {stage.folder: one.arm or "" for one in models for stage in run.trainings(one)}
        for step in run.study.steps(cure):
            lines = [(arms[stage.folder], stage) for stage in run.step_runs(cure, step)]
            yield phrases.step_label(report, cure, step.name), lines


def _curves(name: str, title: str, stages: list[Line]) -> Chart:
    # The loss of a policy gradient hovers about zero and says nothing of progress.
    rewarded = stages[0][1].steps[0].reward is not None
    lines = []
    for line, stage in stages:
        steps = stage.steps
        paint = charts.ARM_COLOURS.get(line, charts.METHOD_COLOURS[line == "with_math"])
        values = [step.reward if rewarded else step.loss for step in steps]
        lines.append((line.replace("_", " "), paint, [step.step for step in steps], values))
    caption = (
        "The mean reward, which by default is the share of rollouts that were right."
        if rewarded
        else "Loss per token, whose level does not compare across tokenizers or mixes of text."
    )
    if max(len(line[2]) for line in lines) > charts.CURVE_POINTS:
        caption += f" Steps are averaged into {charts.CURVE_POINTS} points."
    if len(stages) > 2:
        caption += " One line for each seed."
    draw = partial(charts.training, lines=lines, quantity="Reward" if rewarded else "Loss")
    return Chart(name, title, caption, draw, 2.5)


def _summary(stage: FinishedStage) -> Row:
    summary = stage.facts
    return [
        stage.manifest.stage,
        f"{summary.steps:,}",
        f"{summary.tokens:,}",
        f"{summary.learning_rate:g}",
        _first_and_last(stage.steps, "loss"),
        _first_and_last(stage.steps, "reward"),
        phrases.percent(summary.mixed_groups),
    ]


def _first_and_last(steps: list[LoggedStep], quantity: str) -> str:
    values = [getattr(step, quantity) for step in steps if getattr(step, quantity) is not None]
    if not values:
        return phrases.NONE
    ends = (values[0], values[-1])
    return " → ".join(phrases.number(v, ".3f") if math.isfinite(v) else "not finite" for v in ends)


def samples(report: dict) -> Section:
    cards: list[Block] = []
    for sample in report["samples"]:
        stages = [("before", sample["before"])]
        stages += [(f"after {phrases.label(report, m)}", at) for m, at in sample["methods"].items()]
        completions = [
            Completion(f"{arm.capitalize()} {when}", at[arm]["completion"], _grade(at[arm]))
            for when, at in stages
            for arm in ARMS
        ]
        outcome = _OUTCOMES[tuple(sample["before"][arm]["correct"] for arm in ARMS)]
        title = f"{outcome}: {sample['task']}, {sample['format']} ({sample['item']})"
        cards.append(Sample(title, sample["prompt"], sample["answer"], completions))
    lead = Paragraph(
        "For each outcome before post-training, the first such prompt of the probe, with the "
        "formats taken in turn. Completions after post-training are from the first seed."
    )
    return Section("samples", "Sample completions", [lead, Group(cards)])


def _grade(row: dict) -> str:
    if row["correct"]:
        return "right"
    return "wrong" if row["extracted"] else "no answer"
