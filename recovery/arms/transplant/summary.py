"""What transplant.json holds."""

from collections import Counter
from collections.abc import Iterable
from typing import NotRequired, TypedDict

from data_gen.base.format_version import OUTPUT_VERSION
from recovery.arms.transplant.method import Route, TransplantMethod
from recovery.arms.transplant.new_tokenizer import tokenizer_warnings
from recovery.arms.transplant.settings import Choices
from recovery.arms.transplant.tables import Tables
from recovery.tokens.vocabulary import Vocabulary

# Every transplant counts these routes, and a method's further route stands between the two groups.
_FIRST_ROUTES, _LAST_ROUTES = ("copied", "special", "pieces"), ("random", "byte_twin", "mean")


class ChatSummary(TypedDict):
    added_tokens: list[str]
    stops: list[str]


class Summary(Choices):
    format_version: int
    source_vocabulary: int
    source_rows: int
    target_vocabulary: int
    tied: bool
    routes: dict[str, int]
    warnings: list[str]
    restored_bos: NotRequired[str]
    chat: NotRequired[ChatSummary]


def summarise(
    choices: Choices,
    method: TransplantMethod,
    routes: Iterable[Route],
    tables: Tables,
    given: Vocabulary,
) -> Summary:
    """Describe a transplant. `given` is the new tokenizer before it was fitted to the model."""
    target = method.target
    own = [] if method.route in _LAST_ROUTES else [method.route]
    unused = dict.fromkeys((*_FIRST_ROUTES, *own, *_LAST_ROUTES), 0)
    summary: Summary = {
        "format_version": OUTPUT_VERSION,
        **choices,
        "source_vocabulary": method.source.size,
        "source_rows": tables.rows,
        "target_vocabulary": target.size,
        "tied": tables.tied,
        "routes": unused | Counter(route.name for route in routes),
        "warnings": [*tokenizer_warnings(target), *method.warnings],
    }
    if target.bos_id is not None and given.bos_id is None:
        summary["restored_bos"] = target.name_of(target.bos_id)
    if target.chat:
        summary["chat"] = {
            "added_tokens": [target.name_of(i) for i in range(given.size, target.size)],
            "stops": [target.name_of(i) for i in target.chat.stops],
        }
    return summary
