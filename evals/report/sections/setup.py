"""What was done, in a few lines, and where the reference comes from."""

from typing import Any

from evals.report import phrases
from evals.report.document import Block, Paragraph, Row, Section, Table
from evals.report.phrases import count, listed
from evals.stats.settings import H51_REFERENCE


def setup(report: dict, recipe: dict[str, Any]) -> Section:
    lines = {
        "Arms": _arms(report, recipe),
        "Pretraining": _pretraining(report, recipe),
        "Probe": _probe(report, recipe),
        "Post-training": _posttraining(report),
    }
    rows: list[Row] = [[name, text] for name, text in lines.items() if text]
    blocks: list[Block] = [
        Table("", ["Part", "In this study"], rows, words=2),
        Paragraph(_reference(report)),
    ]
    return Section("setup", "Set-up", blocks)


def _arms(report: dict, recipe: dict[str, Any]) -> str:
    if report["arms_given"]:
        given = {arm: one["checkpoint"] for arm, one in recipe["arms"].items()}
        return f"The subject is {given['subject']}, and the comparator {given['comparator']}."
    if recipe.get("miniature"):
        base, tokenizer = (
            "a miniature that was trained here on generated text",
            "a second small one",
        )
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


def _pretraining(report: dict, recipe: dict[str, Any]) -> str:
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
        f"{plan['steps'] * plan['step_tokens']:,} of the base's tokens, {mix}."
    )


def _origin(source: dict[str, Any]) -> str:
    """A source may name several origins, of which this one is read."""
    return source.get("path") or ("generated" if source.get("generated") else source["dataset"])


def _probe(report: dict, recipe: dict[str, Any]) -> str:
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


def _posttraining(report: dict) -> str:
    if not report["methods"]:
        return ""
    methods = listed(
        f"{phrases.label(report, name)} with {count(len(method['runs']), 'seed')}"
        for name, method in report["methods"].items()
    )
    return f"{methods}; each run spends at most {report['budget_tokens']:,} tokens."


def _reference(report: dict) -> str:
    opening = f"The reference, {phrases.reference(report)}, is the share that a method has to beat."
    if report["reference"] != H51_REFERENCE:
        return f"{opening} It was set in the recipe, and was not measured by this study."
    return (
        f"{opening} It was not measured by this study. It was published for Qwen2.5-1.5B with the "
        "Polish tokenizer APT4, as the effect of a 30% math and code mix in 1B tokens of "
        "pretraining, so any other model is held to a figure that is not its own. It is also a "
        "share of another gap: that to the untouched base model, where the shares here are of "
        "the gap to the comparator."
    )
