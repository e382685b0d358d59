"""`recovery compare`."""

from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from data_gen.base.errors import InputError
from evals.stats.findings import Contrast, Deficit, Difference, Interval, MethodFindings, Share
from evals.stats.wording import WILDEST_SHARE, is_wild, p_value
from recovery.cli.options import JsonFlag
from recovery.cli.output import console, print_json

_PAIR = "SUBJECT COMPARATOR"
Before = typer.Option(metavar=_PAIR, help="Both arms' result files from before post-training.")
After = Annotated[
    tuple[str, str] | None,
    typer.Option(
        metavar=_PAIR,
        help="Both arms' result files from afterwards. For several methods and seeds, write "
        "{method} and {seed} in both paths.",
    ),
]
Metric = Annotated[
    str | None, typer.Option(help="The right/wrong column or lm-eval metric, if not `correct`.")
]
Filter = Annotated[
    str | None, typer.Option(help="The lm-eval answer filter, if there are several.")
]


class OnePairEach(TyperCommand):
    """It refuses a repeated option. Typer would keep the last, and drop files without a word."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = Counter(argument.partition("=")[0] for argument in args)
        for option in ("--before", "--after"):
            if given[option] > 1:
                raise InputError(
                    f"{option} is given {given[option]} times. Give it once; for several methods "
                    "and seeds, write --after '{method}/{seed}/subject.csv' "
                    "'{method}/{seed}/comparator.csv'."
                )
        return super().parse_args(ctx, args)


def compare(
    before: Annotated[tuple[str, str], Before],
    after: After = None,
    reference: Annotated[
        float | None,
        typer.Option(
            help="The share of the deficit that a method has to beat.", show_default="H51's 0.4706"
        ),
    ] = None,
    reference_ci: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LOW HIGH", help="The reference's own 95% interval."),
    ] = None,
    metric: Metric = None,
    filter: Filter = None,
    as_json: JsonFlag = False,
) -> None:
    """Test the deficit and the recovered share in result files from anywhere."""
    from evals.compare import findings_of
    from evals.stats.settings import H51_REFERENCE

    if reference is None:
        reference = H51_REFERENCE
    found = findings_of(before, after, reference, reference_ci, metric, filter)
    if as_json:
        print_json(found.to_json())
        return
    lines = [f"Before: {found.before.items:,} items, {found.before.prompts:,} prompts"]
    lines += _stage(found.before)
    for name, method in found.methods.items():
        seeds = "1 seed" if len(method.runs) == 1 else f"{len(method.runs)} seeds"
        lines += ["", f"{name}: {seeds}", *_stage(method.after), *_method(method, reference)]
    for contrast in found.contrasts:
        lines += ["", f"{contrast.first} minus {contrast.second}", *_contrast(contrast)]
    if after or found.verdict == "no_deficit":
        lines += ["", f"Verdict: {found.verdict}"]
        lines += [f"  {sentence}" for sentence in found.reasons + found.qualifications]
    console().print("\n".join(lines), soft_wrap=True)


def _stage(stage: Deficit) -> list[str]:
    accuracies = f"subject {stage.subject_accuracy:.4f}, comparator {stage.comparator_accuracy:.4f}"
    lines = [
        _line("accuracy", accuracies),
        _line("deficit", f"{stage.deficit:.4f}, 95% {_interval(stage.ci)} over items"),
    ]
    if stage.ci_prompts:
        over_prompts, over_items = p_value(stage.sign_test_p), p_value(stage.sign_test_items_p)
        lines.append(_line("", f"95% {_interval(stage.ci_prompts)} over prompts"))
        lines.append(_line("sign test", f"{over_prompts} over prompts, {over_items} over items"))
    if stage.likelihood and (choice := stage.likelihood.choice_deficit):
        lines.append(_line("choice deficit", _difference(choice)))
    if stage.likelihood and (logprob := stage.likelihood.logprob_deficit):
        lines.append(_line("logprob deficit", _difference(logprob)))
    return lines


def _method(method: MethodFindings, reference: float) -> list[str]:
    share = method.recovered_share
    mark = "; the comparator fell" if method.comparator_damaged else ""
    lines = [_line("recovered share", _share(share) + mark)]
    if share.ci_bootstrap:
        lines.append(_line("", f"95% {_interval(share.ci_bootstrap, _ratio)} by bootstrap"))
    lines.append(_line("in log-odds", _share(method.log_odds_share)))
    if method.logprob_share:
        lines.append(_line("in logprob", _share(method.logprob_share)))
    if method.plain_reading is not None:
        lines.append(_line(f"above {reference:.4g}?", _readings(method)))
    lines.append(_line("verdict", str(method.verdict)))
    return lines + [
        _line(f"{name} guard", f"{guard.status.replace('_', ' '):<13}{guard.detail}")
        for name, guard in method.guards.items()
    ]


def _readings(method: MethodFindings) -> str:
    answers = [f"estimate {'yes' if method.plain_reading else 'no'}"]
    if not method.test.applies:
        return f"{answers[0]}; no test applies"
    tests = {"test": method.test, "with its uncertainty": method.test_with_reference_uncertainty}
    for label, test in tests.items():
        if test:
            answers.append(f"{label} {'yes' if test.passes else 'no'} ({p_value(test.p_above)})")
    return "; ".join(answers)


def _contrast(contrast: Contrast) -> list[str]:
    return [
        _line("deficit", _difference(contrast.difference)),
        _line("recovered share", _share(contrast.share_difference)),
        _line("subjects alone", _difference(contrast.subject_difference)),
        _line("two-sided test", f"{p_value(contrast.p)}; Holm: {p_value(contrast.p_holm)}"),
        f"  {contrast.sentence}",
    ]


def _line(label: str, text: str) -> str:
    return f"  {label:<18}{text}"


def _interval(ends: Interval, shown: Callable[[float], str] = "{:.4f}".format) -> str:
    low, high = ends
    return "unbounded" if low is None or high is None else f"({shown(low)}, {shown(high)})"


def _difference(gap: Difference) -> str:
    return f"{gap.estimate:.4f}, 95% {_interval(gap.ci)}"


def _ratio(share: float) -> str:
    if is_wild(share):
        return f"over {WILDEST_SHARE:g}" if share > 0 else f"under {-WILDEST_SHARE:g}"
    return f"{share:.4f}"


def _share(share: Share) -> str:
    estimate = "undefined" if share.estimate is None else _ratio(share.estimate)
    text = f"{estimate}, 95% {_interval(share.ci, _ratio)}"
    if share.excluded:
        text += f", anywhere outside {_interval(share.excluded, _ratio)}"
    return text
