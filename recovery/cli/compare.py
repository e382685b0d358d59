"""`recovery compare`."""

from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from data_gen.base.errors import InputError
from evals.stats.wording import WILDEST_SHARE, is_wild, p_value
from recovery.cli.options import JsonFlag
from recovery.cli.output import console, print_json

_PAIR = "SUBJECT COMPARATOR"
Before = typer.Option(metavar=_PAIR, help="Result files before post-training.")
After = Annotated[
    tuple[str, str] | None,
    typer.Option(
        metavar=_PAIR,
        help="Result files afterwards. For several methods and seeds, write {method} and {seed} "
        "in both paths.",
    ),
]
Metric = Annotated[
    str | None, typer.Option(help="The right/wrong column or lm-eval metric, if not `correct`.")
]
Filter = Annotated[
    str | None, typer.Option(help="The lm-eval answer filter, if there are several.")
]


class OnePairEach(TyperCommand):
    """Typer would keep only the last of a repeated option, and so drop files without a word."""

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
        float | None, typer.Option(help="The share to beat.", show_default="H51's 0.4706")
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
    from evals import compare as work

    found = work.compare(
        before,
        after,
        reference=work.H51_REFERENCE if reference is None else reference,
        reference_ci=reference_ci,
        metric=metric,
        filter=filter,
    )
    if as_json:
        print_json(found)
        return
    lines = [f"Before: {found['before']['items']:,} items, {found['before']['prompts']:,} prompts"]
    lines += _stage(found["before"])
    for name, method in found["methods"].items():
        seeds = len(method["runs"])
        lines += ["", f"{name}: {seeds} seed{'s' * (seeds > 1)}"]
        lines += _stage(method["after"]) + _method(method, found["reference"])
    for contrast in found["contrasts"]:
        lines += ["", f"{contrast['first']} minus {contrast['second']}", *_contrast(contrast)]
    if after or found["verdict"] == "no_deficit":
        lines += ["", f"Verdict: {found['verdict']}"]
        lines += [f"  {sentence}" for sentence in found["reasons"] + found["qualifications"]]
    console().print("\n".join(lines), soft_wrap=True)


def _stage(stage: dict[str, Any]) -> list[str]:
    accuracies = f"subject {stage['subject_accuracy']:.4f}, comparator "
    lines = [
        _line("accuracy", f"{accuracies}{stage['comparator_accuracy']:.4f}"),
        _line("deficit", f"{stage['deficit']:.4f}, 95% {_interval(stage['ci'])} over items"),
    ]
    if stage["ci_prompts"]:
        lines += [
            _line("", f"95% {_interval(stage['ci_prompts'])} over prompts"),
            _line(
                "sign test",
                f"{p_value(stage['sign_test_p'])} over prompts, "
                f"{p_value(stage['sign_test_items_p'])} over items",
            ),
        ]
    for name in ("choice", "logprob"):
        gap = (stage["likelihood"] or {}).get(f"{name}_deficit")
        if gap:
            lines.append(_line(f"{name} deficit", _difference(gap)))
    return lines


def _method(method: dict[str, Any], reference: float) -> list[str]:
    share = method["recovered_share"]
    mark = "; the comparator fell" if method["comparator_damaged"] else ""
    lines = [_line("recovered share", _share(share) + mark)]
    if share["ci_bootstrap"]:
        lines.append(_line("", f"95% {_interval(share['ci_bootstrap'], _ratio)} by bootstrap"))
    lines.append(_line("in log-odds", _share(method["log_odds_share"])))
    if method["logprob_share"]:
        lines.append(_line("in logprob", _share(method["logprob_share"])))
    if method["plain_reading"] is not None:
        answer = f"estimate {'yes' if method['plain_reading'] else 'no'}"
        for label, test in (
            ("test", method["test"]),
            ("with its uncertainty", method["test_with_reference_uncertainty"]),
        ):
            if test and not test["applies"]:
                answer += "; no test applies"
                break
            if test:
                answer += (
                    f"; {label} {'yes' if test['passes'] else 'no'} ({p_value(test['p_above'])})"
                )
        lines.append(_line(f"above {reference:.4g}?", answer))
    lines.append(_line("verdict", method["verdict"]))
    return lines + [
        _line(f"{name} guard", f"{guard['status'].replace('_', ' '):<13}{guard['detail']}")
        for name, guard in method["guards"].items()
    ]


def _contrast(contrast: dict[str, Any]) -> list[str]:
    return [
        _line("deficit", _difference(contrast["difference"])),
        _line("recovered share", _share(contrast["share_difference"])),
        _line("subjects alone", _difference(contrast["subject_difference"])),
        _line("two-sided test", f"{p_value(contrast['p'])}; Holm: {p_value(contrast['p_holm'])}"),
        f"  {contrast['sentence']}",
    ]


def _line(label: str, text: str) -> str:
    return f"  {label:<18}{text}"


def _interval(ends: list[float | None], shown: Callable[[float], str] = "{:.4f}".format) -> str:
    low, high = ends
    return "unbounded" if low is None or high is None else f"({shown(low)}, {shown(high)})"


def _difference(gap: dict[str, Any]) -> str:
    return f"{gap['estimate']:.4f}, 95% {_interval(gap['ci'])}"


def _ratio(share: float) -> str:
    if is_wild(share):
        return f"over {WILDEST_SHARE:g}" if share > 0 else f"under {-WILDEST_SHARE:g}"
    return f"{share:.4f}"


def _share(share: dict[str, Any]) -> str:
    estimate = "undefined" if share["estimate"] is None else _ratio(share["estimate"])
    text = f"{estimate}, 95% {_interval(share['ci'], _ratio)}"
    if share["excluded"]:
        text += f", anywhere outside {_interval(share['excluded'], _ratio)}"
    return text
