"""The measures of what models write, for a repair's report and for its choices."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from evals.report.parts import REPLIES, Part
from evals.report.side_by_side import DRIFT, differences, name
from evals.run_folder.schema import Reply

_CHECKS: dict[str, Callable[[Reply], bool]] = {
    "in the language": lambda reply: reply.in_language,
    "stop": lambda reply: reply.stops,
    "do not loop": lambda reply: not reply.loops,
}


def reply_parts(
    replies: Mapping[str, Sequence[Reply]], original: Sequence[Reply]
) -> Iterator[Part]:
    """Yield each language's measures. `replies` has every model's, to the original's prompts."""
    for language in dict.fromkeys(one.language for one in original):
        asked = [number for number, one in enumerate(original) if one.language == language]
        good = [number for number in asked if _is_good(original[number])]
        for measure, numbers in (dict.fromkeys(_CHECKS, asked) | {DRIFT: good}).items():
            if numbers:
                rows = {
                    key: [_row(own[n], measure) for n in numbers] for key, own in replies.items()
                }
                part = Part(REPLIES, measure, rows)
                part.description["language"] = language
                yield part


def _row(reply: Reply, measure: str) -> dict[str, Any]:
    row: dict[str, Any] = {"item": reply.item, "format": reply.language}
    if measure != DRIFT:
        return row | {"correct": _CHECKS[measure](reply)}
    score = {"score": reply.original_bits / reply.original_bytes, "weight": reply.original_bytes}
    return row | score | {"metric": "bits per byte", "lower_is_better": True}


def share_passed(replies: Sequence[Reply], original: Sequence[Reply]) -> float:
    """A reply passes if it is in the language, does not loop, and stops if the original's does."""
    return fmean(
        _is_good(one) and (one.stops or not other.stops)
        for one, other in zip(replies, original, strict=True)
    )


def mean_drift(replies: Sequence[Reply], original: Sequence[Reply]) -> float:
    """A prompt without a good reply of the original counts as 0, so few replies weigh little."""
    return fmean(
        one.original_bits / one.original_bytes if _is_good(other) else 0
        for one, other in zip(replies, original, strict=True)
    )


def _is_good(reply: Reply) -> bool:
    """To leave a reply that loops, or is in another language, is no loss."""
    return reply.in_language and not reply.loops


def worse_than_given(
    trained: Sequence[Reply], given: Sequence[Reply], original: Sequence[Reply]
) -> list[str]:
    """Name the measures at which the trained model is shown to be worse than the given one."""
    credited = [_credited(*pair) for pair in zip(given, original, strict=True)]
    parts = list(reply_parts({"trained": trained, "given": credited}, original))
    found = zip(parts, differences(parts, "trained", "given"), strict=True)
    return [name(part.description) for part, change in found if change["shown"] == "worse"]


def _credited(given: Reply, original: Reply) -> Reply:
    """A model that writes nothing stops and never loops, and would so defeat any repair.

    So a reply that is not in the language is credited with no more than the original's.
    """
    if given.in_language:
        return given
    limited = {"stops": given.stops and original.stops, "loops": given.loops or original.loops}
    return given.model_copy(update=limited)
