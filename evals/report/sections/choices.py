"""What was chosen on validation problems: a method's settings, and GRPO's strata."""

from evals.arms import ARMS
from evals.report import phrases
from evals.report.document import Block, Cell, Group, Paragraph, Row, Table
from evals.report.phrases import percent


def choices(report: dict) -> list[Block]:
    rows: list[Row] = []
    blocks: list[Block] = []
    steps = (
        (phrases.step_label(report, cure, name), spending)
        for cure in report["spending"]
        for name, spending in phrases.steps_of(report, cure).items()
    )
    for label, spending in steps:
        sweep = spending["sweep"]
        if sweep:
            rows += [[Cell(label, "early round"), *_trial(one)] for one in sweep["early_trials"]]
            last = Cell(label, "early round" * bool(sweep["finalists"]))
            rows += [[last, *_trial(one, sweep)] for one in sweep["trials"]]
        if spending["signal"]:
            blocks += _signal(label, spending["signal"], sweep["settings"] if sweep else {})
    note = (
        "Accuracy on validation problems. The trial with the best mean of the arms is chosen. "
        "An early round has a share of the budget."
    )
    table = Table("", ["Method", "Learning rate", "Subject", "Comparator"], rows, note, words=2)
    return [Group([table], "Sweeps"), *blocks] if rows else blocks


def _settings(settings: dict) -> str:
    return ", ".join(f"{key} {value}" for key, value in settings.items())


def _trial(trial: dict, sweep: dict | None = None) -> Row:
    is_chosen = sweep and all(trial[key] == sweep[key] for key in ("learning_rate", "settings"))
    name = ", ".join(filter(None, [f"{trial['learning_rate']:g}", _settings(trial["settings"])]))
    return [
        name + " (chosen)" * bool(is_chosen),
        *(percent(trial["accuracy"].get(a)) for a in ARMS),
    ]


def _figures(found: dict) -> Row:
    shares = (percent(found[key]) for key in ("mixed", "correct", "extracted", "cut_off"))
    return [f"{found['groups']:,}", *shares]


def _signal(label: str, signal: dict, chosen: dict) -> list[Block]:
    used = next(
        (one for one in signal["variants"] if one["settings"] == chosen), signal["variants"][0]
    )
    header = ["Groups", "Mixed", "Right", "Extracted", "Cut off"]
    arms: list[Row] = [
        [Cell(arm.capitalize(), _settings(variant["settings"])), *_figures(found)]
        for variant in signal["variants"]
        for arm, found in variant["arms"].items()
    ]
    strata: list[Row] = [
        [Cell(name, "left out" * (name in used["left_out"])), *_figures(found)]
        for name, found in used["strata"].items()
    ]
    note = (
        "Sampled on validation problems before training. A group is mixed when some of its "
        "rollouts are right and some wrong; no other group gives a gradient."
    )
    tables: list[Block] = [
        Table("Each arm, on the strata that were kept", ["Arm", *header], arms, note),
        Table("Each stratum, both arms together", ["Stratum", *header], strata),
    ]
    blocks: list[Block] = [Group(tables, f"The signal for {label}")]
    if used["left_out"]:
        text = (
            f"{label} did not train on {len(used['left_out'])} of {len(strata)} kinds of problem, "
            "in which too few groups had mixed rewards. Both arms left out the same ones."
        )
        blocks.insert(0, Paragraph(text))
    return blocks
