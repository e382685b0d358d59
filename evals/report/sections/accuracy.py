"""Accuracies, gaps to the base, breakdowns, and the endpoints beside greedy accuracy."""

from functools import partial
from statistics import fmean

from evals.arms import ARMS
from evals.report import charts, phrases
from evals.report.charts import Mark, Series
from evals.report.document import Block, Cell, Chart, Group, Paragraph, Row, Section, Table
from evals.report.figures import GREY
from evals.report.phrases import percent
from evals.report.sections.answer import colour
from evals.stats.wording import p_value


def accuracies(report: dict) -> Section:
    stages = phrases.stages(report)
    chart = Chart(
        "accuracies",
        "Both arms, before and after",
        "Greedy accuracy. The bar between the arms is the deficit.",
        partial(charts.accuracies, stages=stages, base=(report["base"] or {}).get("accuracy")),
        1.1 + 0.45 * len(stages),
    )
    tables = [_accuracy_table("All", stages)]
    if report["first_items"]:
        first = phrases.stages(report, report["first_items"])
        is_standard = report["first_items"]["is_standard_probe"]
        which = "The standard probe: the first" if is_standard else "The first"
        tables.append(_accuracy_table(which, first))
    sign_tests = Group([_sign_tests(report)], "Sign tests, and intervals over prompts")
    return Section("accuracy", "Accuracy", [Group([chart, tables[0]]), *tables[1:], sign_tests])


def _accuracy_table(which: str, stages: list[tuple[str, dict]]) -> Table:
    size = stages[0][1]
    return Table(
        f"{which} {phrases.count(size['items'], 'item')} ({size['prompts']:,} prompts)",
        ["Stage", *phrases.STAGE],
        [[name, *phrases.stage(found)] for name, found in stages],
        "Figures after post-training are means over the seeds."
        * any(found["seeds"] > 1 for _, found in stages),
    )


def _sign_tests(report: dict) -> Table:
    stages = [("Before", report["before"])]
    for name, method in report["methods"].items():
        for run in method["runs"]:
            seed = f", seed {run['seed']}" * (len(method["runs"]) > 1)
            stages.append((f"After {phrases.label(report, name)}{seed}", run["after"]))
    rows: list[Row] = [
        [
            name,
            f"{found['only_subject_right']:,} : {found['only_comparator_right']:,}",
            Cell(p_value(found["sign_test_p"]), phrases.interval(found["ci_prompts"])),
            p_value(found["sign_test_items_p"]),
        ]
        for name, found in stages
    ]
    return Table(
        "",
        ["Stage", "Right in one arm only", "Over prompts", "Over items"],
        rows,
        "Counts are subject : comparator. The test and the deficit's interval over prompts treat "
        "the formats of one item as independent, so the figures over items come first.",
    )


def gap_to_base(report: dict) -> Section:
    base, title = report["base"], "Gap to the base"
    if base is None:
        missing = "This study has no base model, so the gap to it was not measured."
        return Section("base", title, [Paragraph(missing, "quiet")])
    gaps = [base["before"], *base["methods"].values()]
    rows: list[Row] = [
        [name, *(phrases.difference(gap[arm]) for arm in ARMS)]
        for (name, _), gap in zip(phrases.stages(report), gaps, strict=True)
    ]
    tables: list[Block] = [
        Table("Accuracy minus the base's, points", ["Stage", "Subject", "Comparator"], rows)
    ]
    if rescue := report["rescue"]:
        rows = [
            [name, percent(rescue[f"{mix}_accuracy"]), phrases.difference(rescue[f"gap_{mix}"])]
            for name, mix in (("Without math", "without_math"), ("With math", "with_math"))
        ]
        role = f"The reference is {phrases.reference(report)}."
        if report["reference_is_measured"] and report["reference"] is not None:
            role = "It is this study's reference."
        note = (
            f"The measured rescue fraction is {phrases.share(rescue['fraction'])}, after "
            f"{phrases.tokens(rescue['tokens'])} tokens. It is the part of the gap to the base "
            f"that math in the mix closed, and not a recovered share. {role}"
            if rescue["has_gap"]
            else "Without math the model was not significantly behind the base, so there was "
            "nothing to rescue, and there is no fraction."
        )
        header = ["Mix", "Accuracy", "Points behind the base"]
        tables.append(Table("The subject after recovery pretraining", header, rows, note))
    lead = Paragraph(
        f"The untouched base scores {percent(base['accuracy'])}. The deficit cannot show what both "
        "arms lost or gained together; this gap does. The base itself had no post-training."
    )
    return Section("base", title, [lead, Group(tables)])


def breakdowns(report: dict) -> Section:
    lead = Paragraph(
        "The deficit on each part of the probe. These are descriptions, not tests: the intervals "
        "are not corrected for their number, and a small part says little. "
        + "Carries are those of sums and differences."
        * ("carries" in report["breakdowns"])
    )
    figures: list[Block] = []
    tables: list[Block] = []
    for column, parts in report["breakdowns"].items():
        figures.append(_breakdown_chart(report, column, parts))
        rows: list[Row] = [
            [
                f"{part['level']} ({phrases.count(part['before']['items'], 'item')})" * (n == 0),
                name,
                *phrases.stage(found),
            ]
            for part in parts
            for n, (name, found) in enumerate(phrases.stages(report, part))
        ]
        table = Table("", [column.capitalize(), "Stage", *phrases.STAGE], rows, words=2)
        tables.append(Group([table], f"Accuracies and deficits by {column}"))
    return Section("breakdowns", "Breakdowns", [lead, Group(figures), *tables])


def _breakdown_chart(report: dict, column: str, parts: list[dict]) -> Chart:
    colours = [GREY, *(colour(report, name) for name in report["methods"])]
    series = [
        Series(name, paint, [])
        for (name, _), paint in zip(phrases.stages(report), colours, strict=True)
    ]
    for row, part in enumerate(parts):
        for n, (_, found) in enumerate(phrases.stages(report, part)):
            shift = 0.75 * ((n + 0.5) / len(series) - 0.5)
            series[n].marks.append(Mark(row + shift, found["deficit"], found["ci"]))
    draw = partial(charts.deficits, levels=[str(part["level"]) for part in parts], series=series)
    height = 1.0 + (0.14 + 0.11 * len(series)) * len(parts)
    return Chart(f"by-{column}", f"By {column}", "", draw, height)


def other_endpoints(report: dict) -> Section:
    stages = phrases.stages(report)
    extraction = Table(
        "Extraction rate",
        ["Stage", "Subject", "Comparator"],
        [[name, *(percent(at[f"{arm}_extraction_rate"]) for arm in ARMS)] for name, at in stages],
        "The share of completions in which the grader found an answer, right or wrong.",
    )
    blocks = [Group([extraction, _bits_per_byte(report)]), _likelihood(stages)]
    return Section("endpoints", "Other endpoints", blocks)


def _likelihood(stages: list[tuple[str, dict]]) -> Block:
    def cells(found: dict) -> Row:
        choice, logprob = found["choice_deficit"], found["logprob_deficit"]
        return [
            *(percent(found[f"{arm}_choice_accuracy"]) for arm in ARMS),
            phrases.difference(choice) if choice else phrases.NONE,
            phrases.nats(logprob) if logprob else phrases.NONE,
        ]

    rows: list[Row] = [[name, *cells(at["likelihood"])] for name, at in stages if at["likelihood"]]
    if not rows:
        return Paragraph("The results hold no likelihood scores.", "quiet")
    return Table(
        "Likelihood endpoint",
        ["Stage", *phrases.STAGE, "Log-probability, nats"],
        rows,
        "How often the answer is likelier than three near misses, and the deficit in its "
        "log-probability. Neither depends on the model writing an answer that can be read.",
    )


def _bits_per_byte(report: dict) -> Block:
    models: dict[str, list[dict]] = {}
    for model in report["bits_per_byte"]:
        models.setdefault(_model_name(report, model), []).append(model["languages"])
    if not models:
        return Paragraph("There was no held-out text, so bits per byte were not measured.", "quiet")

    def mean(scores: list[dict], language: str) -> str:
        values = [seed[language] for seed in scores if language in seed]
        if None in values:
            return "not finite"
        return f"{fmean(values):.3f}" if values else phrases.NONE

    languages = sorted({name for model in report["bits_per_byte"] for name in model["languages"]})
    return Table(
        "Bits per byte",
        ["Model", *languages],
        [[name, *(mean(scores, each) for each in languages)] for name, scores in models.items()],
        "On held-out text; lower is better. Unlike perplexity, it compares across tokenizers.",
    )


def _model_name(report: dict, model: dict) -> str:
    if model["role"] == "base":
        return "Base"
    if model["role"] == "rescue":
        return f"Recovery pretraining {model['method'].replace('_', ' ')}"
    when = f"after {phrases.label(report, model['method'])}" if model["method"] else "before"
    return f"{model['arm'].capitalize()} {when}"
