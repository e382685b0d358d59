"""What was done, in a few lines, and where the reference comes from."""

from typing import Any

from evals.report import phrases
from evals.report.document import Block, Paragraph, Row, Section, Table
from evals.report.phrases import count, listed
from evals.report.shapes import Report
from evals.run_folder.reader import RunFolder
from evals.run_folder.schema import StepEntry
from evals.run_folder.treatment import step_wordings, trained_lora
from evals.stats.settings import H51_REFERENCE

WORDINGS = {
    "training": "wordings other than the probe's",
    "probe": "the probe's own wordings",
    "both": "both the probe's wordings and others",
    "file": "another split of the problem file",
    "none": "none of the probe's kinds of problem",
}


def setup(report: Report, run: RunFolder) -> Section:
    recipe = run.study.recipe
    lines = {
        "Arms": _arms(report, recipe),
        "Pretraining": _pretraining(report, recipe),
        "Probe": _probe(report, recipe),
        "Post-training": _posttraining(report, run),
        "Recovery pretraining": _recovery_pretraining(report, run),
    }
    rows: list[Row] = [[name, text] for name, text in lines.items() if text]
    blocks: list[Block] = [
        Table("", ["Part", "In this study"], rows, words=2),
        Paragraph(_reference(report)),
    ]
    return Section("setup", "Set-up", blocks)


def _arms(report: Report, recipe: dict[str, Any]) -> str:
    if report["arms_given"]:
        given = {arm: one["checkpoint"] for arm, one in recipe["arms"].items()}
        return f"The subject is {given['subject']}, and the comparator {given['comparator']}."
    if recipe.get("miniature"):
        base = "a miniature that was trained here on generated text"
        tokenizer = "a second small one"
    elif recipe.get("base"):
        base, tokenizer = recipe["base"], recipe["tokenizer"]
        if grown := recipe.get("extension"):
            tokenizer = (
                f"the same with {grown['tokens']:,} tokens added and {grown['prune']:,} removed"
            )
    else:
        return ""
    return (
        f"Both start from {base}. The comparator keeps its tokenizer, and the subject gets "
        f"{tokenizer}, by {recipe['transplant']['method'].upper()}."
    )


def _pretraining(report: Report, recipe: dict[str, Any]) -> str:
    if report["arms_given"] or "pretraining" not in recipe:
        return ""
    plan, sources = recipe["pretraining"], recipe["corpus"]["sources"]
    if not plan["steps"]:
        return "None: the arms are the bare transplant and the base."
    total = sum(source["share"] for source in sources.values())
    mix = listed(
        f"{source['share'] / total:.0%} {name} ({_origin(source)})"
        for name, source in sources.items()
    )
    return (
        f"Both arms read the same text in {count(plan['steps'], 'step')}: "
        f"{plan['steps'] * plan['step_tokens']:,} of the base's tokens, {mix}"
        f"{with_lora(plan.get('lora'))}."
    )


def _origin(source: dict[str, Any]) -> str:
    """Return where a source's text is read from, if it names several origins."""
    return source.get("path") or ("generated" if source.get("generated") else source["dataset"])


def _probe(report: Report, recipe: dict[str, Any]) -> str:
    tasks, formats = (
        [str(part["level"]) for part in report["breakdowns"][key]] for key in ("task", "format")
    )
    text = (
        f"{count(report['before']['items'], 'item')} of "
        f"{listed(tasks) if len(tasks) <= 6 else count(len(tasks), 'task')}, asked in "
        f"{count(len(formats), 'format')} ({', '.join(formats)})"
    )
    if "probe" in recipe:
        text += f" after {count(recipe['probe']['shots'], 'worked example')}"
    problems = recipe.get("problems")
    if problems and problems.get("chat"):
        text += ", through the chat template"
    if problems and not problems.get("file"):
        digits, decimals = ("/".join(map(str, problems[key])) for key in ("digits", "decimals"))
        return f"{text}. Operands have {digits} digits and {decimals} decimals."
    return f"{text}."


def _posttraining(report: Report, run: RunFolder) -> str:
    if not report["wordings"]:
        return ""
    sentences = []
    for cure in report["wordings"]:
        seeds = count(len(report["methods"][cure]["runs"]), "seed")
        sentences.append(f"{phrases.label(report, cure)}: {seeds}, {_steps(run, cure)}.")
    return " ".join([*sentences, f"Each run spends at most {report['budget_tokens']:,} tokens."])


def _steps(run: RunFolder, cure: str) -> str:
    if not run.study.method(cure).steps:
        return treatment(run, cure, run.study.steps(cure)[0])
    return "first " + "; then ".join(
        f"{phrases.method_name(step.name)} for up to {step.budget_tokens:,} tokens, "
        + treatment(run, cure, step)
        for step in run.study.steps(cure)
    )


def treatment(run: RunFolder, cure: str, step: StepEntry) -> str:
    """Say on which wordings a step trained, and with which adapter."""
    lora = with_lora(trained_lora(run.step_runs(cure, step)[0]))
    return f"on {WORDINGS[step_wordings(run, cure, step)]}{lora}"


def _recovery_pretraining(report: Report, run: RunFolder) -> str:
    plan = run.study.recipe.get("rescue")
    mixes = [name for name, method in report["methods"].items() if method["is_pretraining"]]
    if not plan or not mixes:
        return ""
    pretraining = run.study.recipe["pretraining"]
    lora = trained_lora(run.training(run.model("after", arm="subject", method=mixes[0])))
    sources = listed(f"{name} ({_origin(source)})" for name, source in plan["sources"].items())
    return (
        f"Both arms go on from the same models as in post-training, for "
        f"{count(plan['steps'], 'step')}: {plan['steps'] * pretraining['step_tokens']:,} of the "
        f"base's tokens{with_lora(lora)}. One run has the corpus's sources. "
        f"In the other, {plan['math_share']:.0%} of the text is {sources}."
    )


def with_lora(lora: dict[str, Any] | None) -> str:
    return f", with LoRA of rank {lora['rank']}" if lora else ""


def _reference(report: Report) -> str:
    if report["reference"] is None:
        return "The study was to measure its own reference, and could not. No method can beat it."
    opening = f"The reference, {phrases.reference(report)}, is the share that a method has to beat."
    other_gap = (
        "share of another gap: that to the untouched base model, where the shares here are of the "
        "gap to the comparator."
    )
    if report["reference_is_measured"]:
        return (
            f"{opening} It is this study's rescue fraction, measured on the same items, and each "
            f"test counts its error. It is a {other_gap}"
        )
    if report["reference"] != H51_REFERENCE:
        return f"{opening} It was set in the recipe, and was not measured by this study."
    return (
        f"{opening} It was not measured by this study. It was published for Qwen2.5-1.5B with the "
        "Polish tokenizer APT4, as the effect of a 30% math and code mix in 1B tokens of "
        "pretraining, so any other model is held to a figure that is not its own. It is also a "
        f"{other_gap}"
    )
